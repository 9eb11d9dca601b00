name: center_stimulus
center: stimulus
scale: none
rms: true

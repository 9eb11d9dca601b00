name: rms
center: none
scale: none
rms: true

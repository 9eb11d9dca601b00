name: none
center: none
scale: none
rms: false

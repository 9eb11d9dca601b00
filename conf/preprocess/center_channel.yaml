name: center_channel
center: channel
scale: none
rms: true

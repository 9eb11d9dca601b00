name: zscore_channel
center: channel
scale: channel
rms: true

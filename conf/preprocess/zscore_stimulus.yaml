name: zscore_stimulus
center: stimulus
scale: stimulus
rms: true

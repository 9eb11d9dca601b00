# Your own recordings. `connfit inspect FILE` suggests the options for a file.
_target_: connfit.load_files
input: null
output: null
# responses, similarity or dissimilarity
output_kind: responses
# auto, exact or position
match: auto
# error, drop_channels, drop_stimuli or zero
missing: error
stimulus_groups: null
name: null

# How to read both layers. input_options and output_options take the same keys, for one layer.
options: &options
  sheet: null
  variable: null
  axes: null
  stimulus: null
  channel: null
  trial: null
  value: null
  group: null
  channel_group: null
  where: null
  ignore: null
  keep: null
  repeats: null
  stimulus_names: null
  channel_names: null
  header: null
  skip_rows: null
  sep: null
  decimal: null
  encoding: null
input_options: *options
output_options: *options

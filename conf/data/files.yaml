# Your own recordings. `connfit inspect FILE` suggests the options for a file.
_target_: connfit.load_files
input: null
output: null
# responses, similarity or dissimilarity
input_kind: responses
output_kind: responses
# auto, exact or position
match: auto
# error, drop_channels, drop_stimuli or zero
missing: error
stimulus_groups: null
name: null
# A table of names as the files spell them, and the names to use.
aliases: null
# For continuous recordings, a table of onsets and their stimuli.
onsets: null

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
  columns: null
  ignore: null
  keep: null
  repeats: null
  # What several files of one layer are: animals, trials or channels
  combine: null
  # Whether animals with the same number in several files, or in both layers, are the same
  same_animals: null
  stimulus_names: null
  channel_names: null
  header: null
  skip_rows: null
  sep: null
  decimal: null
  encoding: null
  aliases: null
  # zero, for distances between separate runs
  diagonal: null
  # What a matrix of distances holds, such as euclidean, sqeuclidean or correlation
  measure: null
  # For recordings over time. window and baseline are [start,end], in seconds from each onset.
  window: null
  baseline: null
  # mean, peak, dff, rate or sum
  reduction: null
  rate: null
  start: null
  time: null
  onsets: null
  onset: null
input_options: *options
output_options: *options

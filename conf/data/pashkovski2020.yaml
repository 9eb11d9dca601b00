# Mouse: boutons from the bulb to piriform cortex.
_target_: connfit.data.public.load_pashkovski2020
layer: 2

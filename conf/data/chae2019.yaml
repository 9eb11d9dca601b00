# Mouse olfactory bulb: glomeruli to mitral or tufted cells.
_target_: connfit.data.public.load_chae2019
cell_type: mitral
concentration: high

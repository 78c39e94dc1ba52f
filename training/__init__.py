"""Training: labelled patches in, model out. Programs use `napari_evseg`.

`runs.job.run_job` is the place to start reading. `data` loads and augments the patches, `losses`
holds the objective, `scores` measures a model, and `evidence` builds a bank of statements.

A patch is one labelled picture. One that has a single label and no mask is also called a field. A
crop is a square that is cut from patches for one training step. Marks say which statements are true
of which patches, and grounding is the part of the loss that teaches this.
"""

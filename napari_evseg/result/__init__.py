"""A slide's result: its probabilities, the user's log, and all that follows from them.

Other folders come in through these modules:

    result     `Result`, which reads. Its parts are `mask`, `regions`, `tissue` and `warnings`.
    editing    `Editor`, which adds a person's decisions to the log.
    writing    `Writer`, through which the engine stores what the model gives.
    library    Where results go, and finding them again.
    carrying   Taking the log along to another result of the slide.
    records/   The values that a result holds. They know no file.

What only some models give is kept apart from that core, in `features`, `evidence` and `lessons/`.
`provenance.model` says which of these a result holds.

`store/` (the files), `drawing/` (from window records to pyramids), `damage`, `opening` and
`legacy` (the results of earlier releases) are private to this folder.
"""

"""`evseg download`."""

from typing import Annotated

from typer import Argument

from src_models.support.terminal import plain_failures

SAMPLE = "sample"


def download(
    what: Annotated[
        str | None,
        Argument(
            help="starter, starter-2, starter-1, a bundle folder, a hub id or sample. "
            "By default starter and sample."
        ),
    ] = None,
) -> None:
    """Fetch a model's encoders or the sample, for machines that will be offline."""
    with plain_failures():
        if what != SAMPLE:
            _fetch_model(what or "starter")
        if what in (None, SAMPLE):
            from napari_evseg.sample import FOLDER_VARIABLE, fetch_sample

            print(f"Sample: {fetch_sample()}")
            print(f"On an offline machine, set {FOLDER_VARIABLE} to a copy of its folder.")


def _fetch_model(name: str) -> None:
    from huggingface_hub import constants

    from src_models.bundles.bundle import open_bundle

    bundle = open_bundle(name)
    from src_models.bundles.weights import load_network
    from src_models.encoders.checkpoint import Checkpoint
    from src_models.encoders.text import embed_texts

    load_network(bundle)  # Checks the weights too.
    encoders = bundle.config.encoder
    Checkpoint.find(encoders.vision)  # Training a new model asks for it without a revision.
    embed_texts(encoders.pinned_text, ["tumor"])
    print(f"Model: {bundle.folder}\nEncoders: {encoders.vision} and {encoders.text}")
    print(f"On an offline machine, set HF_HUB_CACHE to a copy of {constants.HF_HUB_CACHE}.")

"""model.cellfield: a zip of one JSON manifest and NumPy arrays. Opening it runs no code."""

import io
import zipfile
import zlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from cellfield.errors import InputError
from cellfield.model import Model
from cellfield.tables import Classifier, Source
from cellfield.whatif import Reference

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**31
_MANIFEST, _REFERENCE, _MODEL_FOLDER = "manifest.json", "reference_loads.npy", "model/"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, RuntimeError)


class _Header(BaseModel):
    """The part of the manifest that every version has."""

    format: Literal["cellfield-model"]
    format_version: int
    cellfield_version: str


class _Manifest(_Header):
    source: Source
    classifier: Classifier | None
    busy_hour: int | None = None
    growth_seen: float = 0.0


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model, with all that it takes to apply it to new exports.

    Attributes:
        model: the fitted model, with its network and the cells' names.
        source: the columns and rules that its export was read with.
        classifier: what turned KPIs into states, if they were clustered.
        reference: the busy hour's loads, if there was a load.
    """

    model: Model
    source: Source
    classifier: Classifier | None
    reference: Reference | None

    def to_bytes(self) -> bytes:
        """The content of a model file. The same model always gives the same bytes."""
        manifest = _Manifest(
            format="cellfield-model",
            format_version=FORMAT_VERSION,
            cellfield_version=version("cellfield"),
            source=self.source,
            classifier=self.classifier,
        )
        arrays = {f"{_MODEL_FOLDER}{name}.npy": array for name, array in self.model.to_arrays().items()}
        if self.reference:
            manifest.busy_hour, manifest.growth_seen = self.reference.hour, self.reference.growth_seen
            arrays[_REFERENCE] = self.reference.loads
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            with archive.open(_MANIFEST, "w") as member:
                member.write(manifest.model_dump_json(indent=2).encode())
            for name, array in arrays.items():
                with archive.open(name, "w") as member:
                    np.save(member, array, allow_pickle=False)
        return content.getvalue()


def load_model(path: str | Path) -> SavedModel:
    """Open a model.cellfield file.

    Raises:
        InputError: if the file is missing, damaged, of another kind, or from a newer cellfield.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f'Cannot read the model "{path}": {error.strerror}.') from None
    except _DAMAGE as error:
        raise InputError(
            f'"{path}" is not a cellfield model, or it is cut short or damaged. '
            "`cellfield analyze` writes one as model.cellfield."
        ) from error


def _read(archive: zipfile.ZipFile, path: str | Path) -> SavedModel:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f'"{path}" unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, which no model does.')
    text = archive.read(_MANIFEST)
    header = _Header.model_validate_json(text)
    if header.format_version > FORMAT_VERSION:
        raise InputError(
            f'"{path}" was written by a newer cellfield ({header.cellfield_version}), in format '
            f"{header.format_version}. This one reads formats up to {FORMAT_VERSION}. Upgrade cellfield."
        )
    manifest = _Manifest.model_validate_json(text)
    arrays = {
        name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        for name in archive.namelist()
        if name != _MANIFEST
    }
    reference = None
    if manifest.source.load:
        reference = Reference(arrays.pop(_REFERENCE), manifest.busy_hour, manifest.growth_seen)
    model = Model.from_arrays({Path(name).stem: array for name, array in arrays.items()})
    return SavedModel(model, manifest.source, manifest.classifier, reference)

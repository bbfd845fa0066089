"""Datasets of asset returns: a user's own table, the French library's, or synthetic ones."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator

from nstorm.config.settings import NonNegativeInt, PositiveInt, UserPath, unhashed_default
from nstorm.data.base import Data, Dataset, compute_checksum, get_file_signature
from nstorm.data.download import download_file
from nstorm.data.returns.columns import Units
from nstorm.errors import InputError
from nstorm.rng import create_generator

FRENCH_LIBRARY_URL = "https://mba.tuck.dartmouth.edu/pages/faculty/ken.french/ftp/"
MAX_ASSETS = 5000
"""The exact objective can need a matrix of shape (assets, assets)."""
MAX_SYNTHETIC_CELLS = 100_000_000


@dataclass(frozen=True)
class Returns(Data):
    """Asset returns.

    Attributes:
        percent: Shape (days, assets), oldest day first.
        assets: The name of each column of ``percent``.
        has_certain_units: False if the file could hold either percent or fractions.
    """

    percent: np.ndarray
    assets: tuple[str, ...]
    has_certain_units: bool = True

    def require_certain_units(self, setting: str) -> None:
        """Raise InputError if the units, on which ``setting`` depends, are ambiguous."""
        if not self.has_certain_units:
            raise InputError(
                "the returns are plausible both as percent and as fractions, and with "
                f"{setting} the weights depend on which. Set dataset.units=percent (1.5 means "
                "1.5%) or dataset.units=fraction (0.015 means 1.5%)"
            )


def _create_returns(
    percent: np.ndarray, assets: tuple[str, ...], note: str, *, has_certain_units: bool
) -> Returns:
    if len(assets) > MAX_ASSETS:
        raise InputError(f"there are {len(assets):,} assets, and the limit is {MAX_ASSETS:,}")
    checksum = compute_checksum(percent, np.array(assets))
    return Returns(percent, assets, has_certain_units, checksum=checksum, notes=(note,))


def _load_file(path: Path, **options: Any) -> Returns:
    return _load_file_version(path.resolve(), get_file_signature(path), **options)


@lru_cache(maxsize=8)
def _load_file_version(path: Path, _signature: tuple[int, int], **options: Any) -> Returns:
    from nstorm.data.returns.table import read_returns  # imports pandas

    return _create_returns(**read_returns(path, **options)._asdict())


class Table(Dataset):
    """``dataset=returns``: a file with a row for each date and a column for each asset.

    Attributes:
        path: A text file, a zip archive of one, or a workbook.
        units: The units of cells without a % sign. ``auto`` infers them.
        columns: The names of the asset columns. None selects them by their values.
        prices: True converts prices to returns. False declares that the columns are returns.
            None rejects a column that looks like prices.
        sheet: The worksheet. None selects the only one that holds numbers.
    """

    path: UserPath
    units: Units
    columns: Annotated[tuple[str, ...], Field(min_length=1)] | None = unhashed_default(None)
    prices: bool | None = unhashed_default(None)
    sheet: str | None = unhashed_default(None)

    kind: ClassVar[str] = "returns"
    # The checksum of the parsed returns covers the effect of these settings.
    unhashed: ClassVar[set[str]] = {"path", "units", "columns", "prices", "sheet"}

    @field_validator("columns", mode="before")
    @classmethod
    def _wrap_single_name(cls, columns: object) -> object:
        return [columns] if isinstance(columns, str | int) else columns

    def load(self, data_dir: Path) -> Returns:
        """Read ``path``. Raises InputError if it is missing, invalid or ambiguous."""
        if not self.path.is_file():
            raise InputError(f"dataset.path: there is no file {self.path}")
        return _load_file(
            self.path, units=self.units, columns=self.columns, prices=self.prices, sheet=self.sheet
        )


class French(Dataset):
    """Daily returns of 25 size × book-to-market portfolios (Kenneth R. French Data Library)."""

    region: Literal["europe", "japan", "north_america", "global"]

    kind: ClassVar[str] = "returns"

    @field_validator("region", mode="before")
    @classmethod
    def _normalize_region(cls, region: object) -> str:
        return str(region).lower().replace(" ", "_").replace("developed", "global")

    @property
    def label(self) -> str:
        return f"{self.name}-{self.region}"

    @property
    def _stem(self) -> str:
        return f"{self.region.title().replace('Global', 'Developed')}_25_Portfolios_ME_BE-ME_daily"

    def _find_local_file(self, data_dir: Path) -> Path | None:
        """Return the literature's copy if it exists, or else the library's file, zipped or not."""
        names = f"{self.region}_ME.txt", f"{self._stem}_CSV.zip", f"{self._stem}.csv"
        paths = {
            path.name.lower(): path
            for directory in (data_dir / "french", data_dir)
            for path in directory.glob("*")
        }
        return next((paths[name.lower()] for name in names if name.lower() in paths), None)

    def needs_download(self, data_dir: Path) -> bool:
        return self._find_local_file(data_dir) is None

    def load(self, data_dir: Path) -> Returns:
        """Read the region's file, downloading it first if ``data_dir`` lacks it.

        Raises:
            InputError: The download fails, or the file is invalid.
        """

        def load_french_file(path: Path) -> Returns:
            return _load_file(path, units="percent", prices=False)

        name = f"{self._stem}_CSV.zip"
        try:
            # The library revises its history, so there is no checksum: the file must parse.
            path = self._find_local_file(data_dir) or download_file(
                FRENCH_LIBRARY_URL + name, data_dir / name, load_french_file
            )
        except InputError as error:
            raise InputError(f"{error}. For synthetic returns, use dataset=synthetic") from None
        return load_french_file(path)


class Synthetic(Dataset):
    """Gaussian returns of shape (``days``, ``assets``) from a three-factor model."""

    days: Annotated[int, Field(ge=2)]
    assets: PositiveInt
    seed: NonNegativeInt

    kind: ClassVar[str] = "returns"

    def load(self, data_dir: Path) -> Returns:
        """Generate the returns. Raises InputError if they exceed a size limit."""
        if self.days * self.assets > MAX_SYNTHETIC_CELLS:
            raise InputError(f"dataset.days × dataset.assets is above {MAX_SYNTHETIC_CELLS:,}")
        rng = create_generator(self.seed, "synthetic")
        means = rng.uniform(0, 0.2, self.assets)
        deviations = rng.uniform(0.5, 1.5, self.assets)
        loadings = rng.normal(0.3, 0.3, (3, self.assets))
        percent = means + deviations * rng.standard_normal((self.days, self.assets))
        for loading in loadings:
            percent += rng.standard_normal((self.days, 1)) * loading
        assets = tuple(f"synthetic_{index + 1}" for index in range(self.assets))
        note = "These returns are synthetic, not market data."
        return _create_returns(percent, assets, note, has_certain_units=True)

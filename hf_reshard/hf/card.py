"""What a folder or a Hub repository says about itself: its card, `.huggingface.yaml` and `dataset_infos.json`."""

import json
from contextlib import suppress
from typing import NamedTuple

import yaml
from datasets import DatasetInfo, config
from datasets.info import DatasetInfosDict
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard, DatasetCardData

from hf_reshard.errors import DataError, printable
from hf_reshard.storage import hub, reading
from hf_reshard.storage.files import Access, location_of
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.remote import kind_of
from hf_reshard.storage.threads import ahead


class Card(NamedTuple):
    """Both are by the name of a config."""

    configs: MetadataConfigs
    infos: dict[str, DatasetInfo]

    @property
    def default(self) -> str | None:
        return self.configs.get_default_config_name() or (next(iter(self.infos)) if len(self.infos) == 1 else None)


def read_card(base: str, access: Access) -> Card:
    def text(name: str) -> str:
        if kind_of(base) == "hub":
            return (hub.download(f"{base}/{name}", access) or b"").decode(errors="replace")
        with suppress(FileNotFoundError):
            [file] = list_files([f"{base}/{name}"], access)
            return reading.read(file, 0, file.size).decode(errors="replace")
        return ""

    names = (config.REPOCARD_FILENAME, config.REPOYAML_FILENAME, config.DATASETDICT_INFOS_FILENAME)
    readme, standalone, legacy = ahead(text, names, len(names) if "://" in base else 0)
    try:
        data = DatasetCardData(
            **{**(DatasetCard(readme).data.to_dict() if readme else {}), **(yaml.safe_load(standalone) or {})}
        )
        infos = {name: DatasetInfo.from_dict(info) for name, info in json.loads(legacy or "{}").items()}
    except (yaml.YAMLError, json.JSONDecodeError) as error:
        raise DataError(
            printable(f"{location_of(base)}: its card or dataset_infos.json is damaged ({error})")
        ) from None
    # Old pushes named their only config after the repository.
    infos = {"default": next(iter(infos.values()))} if len(infos) == 1 else infos
    return Card(
        MetadataConfigs.from_dataset_card_data(data), {**infos, **DatasetInfosDict.from_dataset_card_data(data)}
    )

import re
import subprocess
import sys

import pytest


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("datasets.__version__ = '4.6.0'", "4.6.0: it is too old"),
        ("del datasets.combine._interleave_iterable_datasets", "a hook"),
    ],
)
@pytest.mark.release
def test_an_unusable_datasets_gets_one_message(change, cause):
    done = run(f"import datasets; {change}; import hf_reshard")
    assert done.stderr.count("Traceback") == 1
    assert re.search(f"can't work with datasets .*{cause}.*pip install", done.stderr.splitlines()[-1])


@pytest.mark.release
def test_a_newer_datasets_works_with_one_warning():
    done = run(
        "import datasets; datasets.__version__ = '6.0.0.dev0'; import hf_reshard\n"
        "print(len(list(hf_reshard.mock_dataset(3, seq_len=1, vocab_size=2))))"
    )
    assert done.stdout.strip() == "3" and done.stderr.count("ReshardWarning: datasets 6.0.0.dev0 is newer") == 1


def test_other_datasets_behave_as_ever_and_nothing_heavy_is_imported():
    done = run(
        "import sys, datasets; from datasets.distributed import split_dataset_by_node as split\n"
        "before = set(sys.modules); import hf_reshard\n"
        "assert not {'torch', 'tokenizers', 's3fs', 'gcsfs', 'distributed'} & set(sys.modules) - before\n"
        "stock = datasets.Dataset.from_dict({'n': range(6)}).to_iterable_dataset()\n"
        "print([row['n'] for row in split(stock, 1, 2)], type(datasets.interleave_datasets([stock, stock])).__name__)"
    )
    assert done.stdout.strip() == "[1, 3, 5] IterableDataset", done.stderr

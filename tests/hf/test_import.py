import subprocess
import sys


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_an_unsupported_datasets_gets_one_message():
    done = run("import datasets; datasets.__version__ = '4.6.0'; import hf_reshard")
    assert done.stderr.count("Traceback") == 1
    assert "supports datasets 5.1 and 5.2, but 4.6.0 is installed" in done.stderr.splitlines()[-1]


def test_other_datasets_behave_as_ever_and_nothing_heavy_is_imported():
    done = run(
        "import sys, datasets; from datasets.distributed import split_dataset_by_node as split\n"
        "before = set(sys.modules); import hf_reshard\n"
        "assert not {'torch', 'tokenizers', 's3fs', 'gcsfs', 'distributed'} & set(sys.modules) - before\n"
        "stock = datasets.Dataset.from_dict({'n': range(6)}).to_iterable_dataset()\n"
        "print([row['n'] for row in split(stock, 1, 2)], type(datasets.interleave_datasets([stock, stock])).__name__)"
    )
    assert done.stdout.strip() == "[1, 3, 5] IterableDataset", done.stderr

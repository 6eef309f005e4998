import pickle

import pytest

from hf_reshard.storage.files import Access, File, named


def names(*urls):
    return [file.name for file in named(File(url, 1, "v", "") for url in urls)]


def test_a_name_is_the_shortest_unique_ending():
    assert names("/d/en/a", "/d/fr/a", "/d/fr/b", "/e/fr/b") == ["en/a", "fr/a", "d/fr/b", "e/fr/b"]
    assert names("/mnt/x/a", "/mnt/y/a") == names("s3://bucket/x/a", "s3://bucket/y/a")


def test_a_path_that_ends_another_and_a_file_listed_twice_get_names_of_their_own():
    assert names("/a", "/b/a", "/b/a", "/b/a") == ["/a", "b/a", "b/a#2", "b/a#3"]
    assert names("https://h/get?file=1", "https://h/get?file=2") == ["get", "get#2"]


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("https://me:p@ss@host/a.jsonl?sig=secret#part", "https://host/a.jsonl"),
        ("hf://datasets/org/name@main/a?.jsonl", "hf://datasets/org/name@main/a?.jsonl"),
        ("/data/why?@.jsonl", "/data/why?@.jsonl"),
    ],
)
def test_a_location_drops_credentials_and_nothing_else(url, location):
    assert File(url, 1, "v", "a").location == location


def test_credentials_travel_with_a_file_but_are_neither_shown_nor_compared():
    file = File("https://me:secret@host/a?sig=secret", 1, "v", "a", Access({"key": "secret"}, "secret"))
    assert "secret" not in repr((file, file.access))
    assert pickle.loads(pickle.dumps(file)).access == file.access
    assert len({file, File(file.url, 1, "v", "a")}) == 1

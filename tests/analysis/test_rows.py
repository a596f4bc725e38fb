"""The loader's numbering of stored rows."""

import pyarrow as pa

from xfleet.run._rows import Labels, distinct


def names(values, dictionary):
    indices = pa.array([dictionary.index(value) for value in values], pa.int32())
    return pa.table({"name": pa.DictionaryArray.from_arrays(indices, dictionary)})


def test_the_order_of_a_hosts_labels_does_not_depend_on_the_hosts_stored_beside_it():
    for dictionary in (["a", "b", "c"], ["c", "x", "a", "b"]):
        values, which = distinct(names("bbacb", dictionary), "name")
        assert (values, which.tolist()) == ([("b",), ("a",), ("c",)], [0, 0, 1, 2, 0])


def test_hosts_with_the_same_codes_for_other_names_get_other_numbers():
    labels = Labels("name")
    hosts = [names("ab", ["a", "b"]), names("ab", ["a", "b"]), names("ac", ["a", "c"])]
    assert [labels.of(rows).tolist() for rows in hosts] == [[0, 1], [0, 1], [0, 2]]

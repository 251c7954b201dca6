from dataclasses import fields

import pytest

from bids_wmclass.cli.group_options import add_group_options, group_settings
from bids_wmclass.cli.parsing import Parser
from bids_wmclass.errors import UsageError
from bids_wmclass.group.settings import GRAPH_MEASURES, GroupSettings


def parse(text):
    parser = Parser()
    add_group_options(parser)
    parser.set_defaults(seed=0)
    return parser.parse_args(text.split())


def test_every_setting_is_an_option_with_the_same_default():
    assert set(vars(parse(""))) == {field.name for field in fields(GroupSettings)}
    assert group_settings(parse("")) == GroupSettings()


def test_repeated_options_add_up_and_analyses_keep_their_order():
    settings = group_settings(
        parse("--analysis combined roi --analysis roi --contrast a:b --contrast c:b --permutations 0")
    )
    assert (settings.analyses, settings.contrasts, settings.permutations) == (("roi", "combined"), ("a:b", "c:b"), 0)


@pytest.mark.parametrize(
    "text",
    ["--permutations -1", "--permutation-shard 0/2", "--permutation-shard 3/2", "--prepare-only --apply-model m"],
)
def test_bad_options(text):
    with pytest.raises(UsageError):
        group_settings(parse(text))


def test_every_graph_measure_is_offered():
    from bids_wmclass.connectome.graph import MEASURES

    assert tuple(MEASURES) == GRAPH_MEASURES

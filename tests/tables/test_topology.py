import numpy as np
import polars as pl
import pytest
from pyproj import Geod

from cellfield import InputError
from cellfield.tables import read_network

KPIS = "time,cell,site,x\n1,A,S1,1\n1,B,S1,1\n1,C,S2,1\n1,D,,1\n"


def pairs(network):
    return {network.names[i] + network.names[j] for i, j in network.edges}


def test_sites_alone_and_no_topology(read):
    network, notes = read_network(read(KPIS, site="site"))
    assert (pairs(network), network.sites.tolist()) == ({"AB"}, [0, 0, 1, -1])
    assert "2 cells" in notes[0]
    network, notes = read_network(read(KPIS))
    assert (network.names, network.n_edges, notes) == (tuple("ABCD"), 0, ())


def test_a_messy_neighbour_list(read, write):
    listed = write("Relations\n\nno;Source Cell;Target Cell\n1;B;C\n2;A;A\n3;B;C\n4;D;Z\n5; d ;C\n", "n.csv")
    network, notes = read_network(read(KPIS), neighbours_file=listed)
    assert pairs(network) == {"BC", "CD"}
    assert "1 with a cell that has no counters, 1 from a cell to itself, 1 repeated" in notes[0]
    network, _ = read_network(read(KPIS, site="site"), neighbours_file=listed)
    assert (pairs(network), network.within_site.tolist()) == ({"AB", "BC", "CD"}, [True, False, False])


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n1,3\n",
        "a,b\n1.0,2.0\n1.0,3.0\n",
        "index,attempts,cell,neighbour\n3,4,1,2\n4,2,1,3\n",
        "cell,nbr1,nbr2\n1,2,3\n2,1,\n",
        'cell,neighbours\n1,"2;3"\n2,1\n',
    ],
)
def test_shapes_of_neighbour_list(read, write, text):
    found = read("time,cell,x\n0,1,1\n0,2,1\n0,3,1\n0,4,1\n")
    assert pairs(read_network(found, neighbours_file=write(text, "n.csv"))[0]) == {"12", "13"}


def test_leading_zeros_tell_neighbours_apart(read, write):
    found = read("time,cell,x\n0,007,1\n0,7,1\n0,8,1\n")
    assert pairs(read_network(found, neighbours_file=write("from,to\n007,8\n07,8\n", "n.csv"))[0]) == {"0078"}


def test_cells_file_gives_positions_sites_and_other_ids(read, write):
    cells = write(
        "ECI,Cell Name,Mast,X (km),Y (km)\n14,D,M2,9,0\n11,A,M1,0,0\n12,B,M2,1,0\n19,Z,M2,1,1\n", "c.csv"
    )
    network, notes = read_network(read(KPIS, site="mast"), cells_file=cells, radius_m=1000)
    assert pairs(network) == {"AB", "BD"}
    np.testing.assert_array_equal(network.positions_m[:, 0], [0, 1000, np.nan, 9000])
    assert 'lacks 1 cell: "C"' in notes[0]
    listed = pl.DataFrame({"source": [11], "target": [14]})
    assert pairs(read_network(read(KPIS), cells_file=cells, neighbours_file=listed)[0]) == {"AD"}


@pytest.mark.parametrize("longitudes", [(24.9, 25.0), (179.95, -179.95)])
def test_degrees_become_true_distances(read, longitudes):
    cells = pl.DataFrame({"cell": list("ABC"), "Longitude": [*longitudes, 0], "LAT": [60.1, 60.2, 0]})
    positions = read_network(read(KPIS), cells_file=cells)[0].positions_m
    true_m = Geod(ellps="WGS84").inv(longitudes[0], 60.1, longitudes[1], 60.2)[2]
    assert np.linalg.norm(positions[0] - positions[1]) == pytest.approx(true_m, rel=1e-4)
    assert np.isnan(positions[2]).all()


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("neighbours_file", "source,target\nP,Q\n", r'"A", "B".*"P".*"Q"'),
        ("neighbours_file", "cell,A,B,C\nA,0,1,0\nB,1,0,1\nC,0,1,0\n", "matrix"),
        ("cells_file", "name,x,y\nP,0,0\n", r'"A", "B".*"P"'),
        ("cells_file", "cell,x,y\nA,0,0\nA,5,0\n", "two different rows"),
        ("cells_file", "cell,lon,lat\nA,34.8,111.7\n", "swapped"),
        ("cells_file", "cell,height\nA,30\n", "no coordinates"),
    ],
)
def test_unusable_lists_name_the_cause(read, write, option, text, message):
    with pytest.raises(InputError, match=message):
        read_network(read(KPIS), **{option: write(text, "list.csv")})


def test_wrong_options_are_refused(read):
    with pytest.raises(InputError, match='nearest is "site"'):
        read_network(read(KPIS, site="sight"))
    with pytest.raises(InputError, match="--cells"):
        read_network(read(KPIS), radius_m=500)
    one_region = pl.DataFrame({"time": 0, "cell": range(3000), "x": 1, "region": "north"})
    with pytest.raises(InputError, match=r"region.*4,498,500 edges"):
        read_network(read(one_region, site="region"))

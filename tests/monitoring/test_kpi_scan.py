"""The compiled likelihood ratios against SciPy's multivariate Student-t."""

from dataclasses import replace

import numpy as np
import pytest
from kpi_world import analysis
from scipy.stats import multivariate_t

from cellfield.monitoring.kpi_scan import SITE_CHANCE, KpiScan


@pytest.fixture(scope="module")
def expectation():
    """With heavy tails and clear correlations, which the made-up network lacks."""
    fitted = analysis().monitor.expectation
    noise, rng = fitted.noise, np.random.default_rng(0)
    groups = np.repeat(np.arange(len(noise.freedom)), np.diff(noise.firsts))
    below = np.tril(rng.uniform(-0.6, 0.6, noise.cholesky.shape), -1) * (groups[:, None] == groups)
    cholesky = (below + np.diag(rng.uniform(0.7, 1.2, len(groups)))).astype(np.float32)
    freedom = rng.uniform(3, 9, len(noise.freedom)).astype(np.float32)
    return replace(fitted, noise=replace(noise, cholesky=cholesky, freedom=freedom))


def shifts_of(effects, names):
    return np.array([sum(effect.shifts.get(name, 0) for effect in effects) for name in names])


def slow_log_ratio(expectation, signature, innovations, gains):
    noise, total = expectation.noise, 0
    for effect in signature.effects:
        shifts = shifts_of([effect], expectation.names) * gains
        if not shifts.any():
            continue
        group = np.searchsorted(noise.firsts, np.flatnonzero(shifts)[0], "right") - 1
        rows = slice(*noise.firsts[group : group + 2])
        factor, freedom = noise.cholesky[rows, rows].astype(float), float(noise.freedom[group])
        seen, shift, shape = innovations[rows], shifts[rows], factor @ factor.T
        if np.isnan(seen).all():
            continue
        assert shift @ np.linalg.solve(shape, seen) > 0
        faulty = multivariate_t(shift, shape + effect.sd**2 * np.outer(shift, shift), freedom).logpdf(seen)
        healthy = multivariate_t(0 * shift, shape, freedom).logpdf(seen)
        total += np.log(effect.chance * np.exp(faulty - healthy) + 1 - effect.chance)
    return total


@pytest.mark.parametrize("unknown", [(), ("drops", "handover")])
def test_log_ratios_equal_those_of_two_student_laws(expectation, unknown):
    scan, names = KpiScan(expectation, analysis().monitor.model.network), expectation.names
    rng = np.random.default_rng(1)
    assert {"coverage", "transport", "mobility"} <= {each.cause for each in scan.signatures}
    for lane, signature in enumerate(scan.signatures):
        gains = rng.uniform(10, 20, (len(names), 3))
        planted = shifts_of(signature.effects, names)[:, None] * gains * [0.6, 1, 2]
        innovations = planted + rng.normal(0, 0.05, gains.shape)
        innovations[np.isin(names, unknown)] = np.nan
        fast = scan.log_ratios(innovations.astype(np.float32), gains.astype(np.float32))[:, lane]
        slow = [
            slow_log_ratio(expectation, signature, *cell) for cell in zip(innovations.T, gains.T, strict=True)
        ]
        np.testing.assert_allclose(fast, slow, atol=0.02, err_msg=str(signature))


def test_an_improvement_is_no_evidence_of_a_fault(expectation):
    scan = KpiScan(expectation, analysis().monitor.model.network)
    gains = np.full((len(expectation.names), 1), 10, np.float32)
    for lane, signature in enumerate(scan.signatures):
        if signature.cause not in ("", "outage"):
            shift = (shifts_of(signature.effects, expectation.names)[:, None] * gains).astype(np.float32)
            assert scan.log_ratios(-shift, gains)[0, lane] < 0 < scan.log_ratios(shift, gains)[0, lane]


@pytest.mark.parametrize("n_signatures", [3, 8, 9, None])
def test_windows_equal_the_mixture_written_out(expectation, n_signatures, monkeypatch):
    network, rng = analysis().monitor.model.network, np.random.default_rng(2)
    signatures = KpiScan(expectation, network).signatures[:n_signatures]
    monkeypatch.setattr("cellfield.monitoring.kpi_scan.signatures_for", lambda *_: signatures)
    scan, count = KpiScan(expectation, network), len(signatures)
    latest, carried = rng.normal(-1, 3, (2, network.n_nodes, scan.width)).astype(np.float32)
    now = latest[:, :count].astype(float)
    ratios = np.stack([now, now + np.minimum(carried[:, :count], 2 * now.clip(0) + 1)])
    pairs = scan.with_earlier(latest, carried, np.ones(scan.width, np.float32))
    np.testing.assert_allclose(scan.unpaired(pairs), ratios, atol=1e-5)

    def mixed(members, chance):
        return members @ np.log1p(chance * np.expm1(ratios))

    around = mixed(network.matrix.toarray(), scan.neighbour_chance)
    support = np.where(ratios < around[..., 1:2], ratios.clip(0), around[..., 1:2])
    alone = ratios + support * [each.sheds_load for each in signatures]
    by_kind = np.stack([alone, ratios + around, mixed(scan.sites[:, None] == scan.sites, SITE_CHANCE)])
    places = [network.n_nodes, network.n_nodes, len(set(scan.sites))]
    priors = np.array([each.weights for each in signatures]) / places / 2
    by_kind += np.where(priors > 0, np.log(priors + 1e-300), -1e4).T[:, None, None]
    best = by_kind.max(axis=(0, 1))
    limits = np.quantile(best, 0.95, axis=0) + 0.01
    found = scan.windows(pairs, limits)
    assert found.centres.tolist() == np.flatnonzero((best > limits).any(axis=1)).tolist() != []
    np.testing.assert_allclose(found.highest, best.max(axis=0), atol=0.01)
    np.testing.assert_allclose(found.evidence, best[found.centres], atol=0.01)
    chosen = by_kind[found.kinds, found.began_earlier.astype(int), found.centres[:, None], np.arange(count)]
    np.testing.assert_allclose(chosen, best[found.centres], atol=0.01)

"""`secfl audit RUN_DIR`: a training run's records, against what its config declares."""

from secfl.audit import run_epsilon, run_ledgers, run_openings
from secfl.audit.report import Check, Row
from secfl.audit.run_record import Record


def check_run(record: Record) -> list[Check]:
    checks = [_summary(record), run_openings.check(record)]
    if not record.config.privacy.is_on:
        return checks
    checks += [run_ledgers.check(record), run_epsilon.check(record)]
    if missing := sorted(record.participants - record.ledgers.keys()):
        method = "A client that was gone at the end has its ledger only on its own machine."
        absent = f"this folder has no ledger for clients {', '.join(map(str, missing[:20]))}"
        checks.append(Check("The other clients' ledgers", method, absent, []))
    return checks


def _summary(record: Record) -> Check:
    name, config, summary = "The summary's claim", record.config, record.summary
    method = (
        "The summary must claim the method, aggregation and privacy that the config sets. This and"
        " the checks below compare the run's own files. They find a method that strayed from its"
        " declaration, and cannot find a folder that was forged throughout."
    )
    if summary is None:
        return Check(name, method, "the run is unfinished, and has no summary", [])
    privacy, claim = config.privacy, summary.privacy
    level = None if privacy.unit == "none" else (privacy.unit, privacy.epsilon, privacy.delta)
    pairs = {
        "method": (config.method, summary.method),
        "aggregation": (config.aggregation, summary.aggregation),
        "ε": (level and privacy.epsilon, summary.epsilon),
        "unit, ε and δ": (level, claim and (claim.unit, claim.epsilon, claim.delta)),
    }
    rows = [
        Row({"Claim": what, "Config": str(meant), "Summary": str(told)}, ok=meant == told)
        for what, (meant, told) in pairs.items()
    ]
    guarantee = f"ε = {privacy.epsilon:g}, δ = {privacy.delta:g} for each {privacy.unit}"
    finding = f"{config.method}, {config.aggregation} aggregation, "
    return Check(name, method, finding + (guarantee if level else "no privacy guarantee"), rows)

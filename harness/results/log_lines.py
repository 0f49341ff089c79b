"""The closing lines of a run's log, in the forms that plaidbench's and convnet-benchmarks' users grep for."""

from datetime import datetime

from harness.results.record import Record


def _figure(value: float | None) -> str:
    return "nan" if value is None else str(float(f"{value:.3g}"))


def closing_lines(record: Record) -> list[str]:
    lines = [f"Status: {record.status}" + (f". {record.reason}" if record.reason else "")]
    lines += [f"Warning: {warning.message} {warning.remedy}" for warning in record.warnings]
    if (check := record.correctness).passed is not None:
        lines.append(
            f"Correctness: {'PASS' if check.passed else 'FAIL'}, max_error: {_figure(check.max_error)}, "
            f"max_abs_error: {_figure(check.max_abs_error)}, fail_ratio: {_figure(check.fail_ratio)}"
        )
    if timings := record.timings:
        lines.append(
            f"{datetime.now():%Y-%m-%d %H:%M:%S.%f}: {record.request.workload.title().replace('_', '-')} across "
            f"{len(timings.samples_s)} steps, {timings.mean_s:.3f} +/- {timings.sd_s:.3f} sec / batch"
        )
    return lines

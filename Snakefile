"""snakemake --cores all --config target=cpu suite=quick

The keys of --config are the flags of `sparsebench run`. Outputs here are only receipts: the steps keep
their products in the cache and in results/, where Snakemake cannot delete them.
"""

import sys

from snakemake.utils import min_version
from sparsebench.run.workflow import WORK
from sparsebench.run.workflow import from_config

min_version("9.0")

# A number of --jobs means a cluster. Its jobs read this file again.
pending = from_config(config, queued=workflow.resource_settings.nodes is not None or not workflow.is_main_process)
RUN = f"{WORK}/{{run}}"
STEP = [sys.executable, "-P", "-m", "sparsebench.run.rules"]
DOWNLOADED = [f"{RUN}/download"] * pending.queued


def each(step, numbers):
    return [f"{RUN}/{step}/{number}" for number in numbers]


localrules: all, plan, download, frames, report


rule all:
    input: pending.goal()


rule plan:
    output: f"{RUN}/plan.json"
    params: request=lambda _: pending.request
    shell: "{STEP:q} plan {wildcards.run} {params.request:q}"


# On a cluster only: its compute nodes may have no network.
rule download:
    input: rules.plan.output
    output: touch(f"{RUN}/download")
    shell: "{STEP:q} download {wildcards.run}"


rule environment:
    input: rules.plan.output, DOWNLOADED
    output: f"{RUN}/environment/{{engine}}"
    resources: gpu=pending.gpus
    shell: "{STEP:q} environment {wildcards.run} {wildcards.engine}"


# On a cluster only: its compute nodes may not see the scans. Elsewhere the next rule makes the frames.
rule frames:
    input: rules.plan.output
    output: touch(f"{RUN}/frames/{{job}}")
    shell: "{STEP:q} frames {wildcards.run} {wildcards.job}"


rule reference:
    input: rules.frames.output if pending.queued else rules.plan.output, DOWNLOADED
    output: touch(f"{RUN}/reference/{{job}}")
    threads: max(1, workflow.cores // max(1, len(pending.jobs)))
    resources: gpu=pending.gpus
    shell: "{STEP:q} reference {wildcards.run} {wildcards.job} {threads}"


# It takes every core, so no job runs beside it. The step also locks the machine, which holds against
# --resources, --set-threads and other invocations.
rule measure:
    input: each("environment", pending.engines), each("reference", pending.jobs)
    output: f"{RUN}/measure/{{job}}"
    threads: workflow.cores
    resources: gpu=pending.gpus
    shell: "{STEP:q} measure {wildcards.run} {wildcards.job}"


rule report:
    input: rules.plan.output, each("measure", pending.jobs)
    output: touch(f"{RUN}/report")
    shell: "{STEP:q} report {wildcards.run}"


onsuccess:
    if not pending.driven:
        pending.tidy()

onerror:
    if not pending.driven:
        pending.tidy()

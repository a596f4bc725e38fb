"""Every number that decides a verdict, with its reason. Limits on input are in `limits`."""

# Findings.

SMALLEST_FINDING = 0.05
"""Share of the typical step. Less is within what two runs of one job often differ by."""
SMALLEST_OTHER_KIND = 0.2
"""Share of the longest kind's total time that a kind of step needs to be worth explaining."""
ACTIVITY_WORTH_NAMING = 0.1
"""Share of the idle time. A sentence that lists every activity buries the main one."""
UNEVEN_IDLE = 2
"""Times the mean. A host with so much idle time is named, since the mean would hide it."""
NEARLY_FULL = 0.9
"""Share of a device's memory. Past it, fragmentation or one longer batch can end the job."""
ALL_RESERVED = 0.95
"""The same for what PyTorch's allocator has taken. It can give some back, but stalls to do so."""
LEAST_COSTED_COMPUTE = 0.5
"""Share of the compute time with known FLOPs. With less, a utilisation would mislead."""

# Which scope an `op` finding names.

MOST_OP_FINDINGS = 3
"""The rest are in `explain --by scope`."""
DOMINANT_PART = 0.6
"""Share of a scope. A part with so much says more than the scope, so it is named instead."""
WHOLE_MODEL = 0.75
"""Share of the compute. To name a scope with more would tell nobody anything."""
ODD_LAYER = 1.5
"""Times the median of its siblings. Like layers differ by less, so this one is named alone."""
NEAR_ITS_PEAK = 0.4
"""Efficiency. Above it, tuning an op's shapes gains less than giving it less to do."""
HEALTHY = 0.5
"""Efficiency. Vendors' own kernels sustain half to three quarters of a datasheet's peak."""
PAST_ITS_PEAK = 1.15
"""Share of a peak FLOP/s. A boosted clock explains no more, so the peak or the count is wrong."""
CONVOLUTION_PAST_ITS_PEAK = 4
"""The same for a convolution, of whose products Winograd's method saves up to three quarters."""
IMPOSSIBLE_BANDWIDTH = 4
"""Times the peak. No cache explains that, so the kernel reads only a part of its arguments."""
FEWEST_TO_FUSE = 3
"""Elementwise ops in a row. Fusing them leaves at most a third of their trips to memory."""
MOSTLY_FUSABLE = 0.5
"""Share of the elementwise time that is in such runs. With less, fusing would leave most of it."""
MUCH_LAYOUT = 0.1
"""Share of the convolutions' time, in kernels that only change the layout."""
TINY_KERNEL_MS = 0.02
"""A shorter call cannot fill a GPU, whatever its kernel."""
FASTER_TYPE = 1.5
"""Times the present peak. A smaller gain is not worth a change in the numerics."""
MOST_PADDED_TOKENS, MOST_PADDED_SHARE = 8, 0.125
"""Engines capture sizes about so far apart. A larger capture is not the one that a step replays."""
GRAPH_AGREEMENT = 0.9
"""Share of a capture's launches that must look like the replay's kernels, if they have no names."""
STEADY_CALL = 0.8
"""Share of the steps. A shape that occurs in fewer is one of many, and has no typical time."""

# The cause of an outlier, as shares of its excess.

OUTLIER_OWN_CAUSE = 1 / 3
"""Waiting only follows from another worker's delay, so it is named only if nothing has this."""
OUTLIER_FURTHER_CAUSE = 0.2
"""A step may stall twice, but a smaller part is only noise on top of a stall."""

# Stragglers: their causes, and when a run counts as healthy.

MOST_CAUSES_SOUGHT = 20
"""Stragglers in a run. Each cause takes the ops of some thirty hosts to find."""
LEAST_EXPLAINED_LAG = 0.2
"""Share of a straggler's lag. An op with less of it would be blamed for noise."""
ALL_OPS_GREW = 0.8
"""Share of the op time that must have grown alike, to blame the hardware and not one op."""
ONE_OP_STANDS_OUT = 0.25
"""Share of the growth. An op with so much beyond its own part is the cause, not the hardware."""
GAIN_REPLAY_ERROR = 0.05
"""Share of the overall step. A replay that is further off than this cannot promise a gain."""
SMALL_WAIT = 0.1
"""Share of the step. Healthy workers wait this long for each other, from noise alone."""
SMALL_WAIT_ON_CPUS = 0.2
"""The same where processes share cores, and so take turns."""
SMALL_LEAD = 0.04
"""Share of the step. If a few workers lead by more, all the others could be firm stragglers."""

# Comparing two runs.

DIFF_FALSE_ALARMS = 0.01
"""How often two runs of one job may be called different."""
DIFF_FALSE_SAME = 0.1
"""Two-sided, so a change as large as the tolerance is called `same` in 5% of comparisons."""
DEFAULT_TOLERANCE = 5.0
"""Percent. What a gate rules out unless it is told otherwise: machines differ by nearly as much."""
SMALLEST_CHANGE = 0.005
"""Share of the step. Long runs make even a smaller change significant, but nobody would act."""
TRIM = 0.2
"""Share at each end that a typical time leaves out, so that hiccups do not move it."""
FEWEST_TO_TRIM = 5
"""Steps. Fewer cannot spare any, nor show their own noise."""
RECURRING_STALLS = 3
"""One or two may be the machine's doing. So many are a part of the job."""
MAIN_PART_OF_CHANGE = 0.25
"""Share of a real change. An op with so much of it is no noise, however much it varies."""
NEARLY_ALL_OPS = 0.9
"""Share of the op time. If so much changed one way, a few noisy ops do not matter."""
FEWEST_OPS_ALIKE = 3
"""Two ops may well grow alike by chance."""
ODD_GROWTH = 0.25
"""Share of a layer's time. If it changed by so much more than like layers, it has its own row."""
SMALLEST_CALL_CHANGE = 0.1
"""Times the smallest change of an op, for a call that plainly changed. A module has many calls."""
PLAIN_OP_CHANGE = 0.2
"""Share of an op's time. A device's kernels seldom vary by so much from one step to the next."""
SAME_OP_TIME = 0.1
"""Share of its time, within which a renumbered op is taken for the same op."""
SAME_OP_ERRORS = 3
"""Or standard errors, for an op that is noisy."""
SMALLEST_MEMORY_CHANGE = 0.01
"""Share of the peak. An allocator's peak wanders by less from run to run."""

# A job's history. `python -m benchmarks.gate` shows how often these give a false alarm.

FEWEST_RUNS_FOR_TREND = 3
"""Two runs are a matter for `diff`."""
LASTING_RUNS = 2
"""One odd run may be a bad night."""
SPIKE_DEVIATIONS = 4
"""Standard deviations from both neighbours. Such a run is left out, or it would bend the fit."""
EXPECTED_RUN_NOISE = 0.01
"""Share of the step. A short history cannot show its own noise, so this much is assumed."""
WORTH_OF_EXPECTED_NOISE = 2
"""Runs: how firmly that is assumed, so that a longer history soon overrules it."""
MOST_RUN_NOISE = 0.05
"""Share of the step. Without a cap, no run of a very short history could ever be odd."""
ODD_RUN_CHANCE = 0.005
"""How often the latest run of a flat history may be called odd."""
CHANGE_EVIDENCE = 6.6
"""What a change must add to twice the log-likelihood: the 1% point of chi-squared."""
FURTHER_CHANGE_EVIDENCE = 3
"""More for each change but the first, since by then the noise is fitted too."""
SHORT_HISTORY_EVIDENCE = 5
"""More again, divided by the runs past the second, since a few may well line up by chance."""
DOMINANT_CAUSE = 0.6
"""Share of a change. An op, or else a scope, with so much of it is named as its cause."""
LEAST_CAUSE = 0.2
"""Failing that, the largest op needs this share, or the change has no one cause."""

# Outliers. A step is one if it exceeds its worker's median period by both margins.

OUTLIER_EXCESS = 0.5
"""Share of the median. In a very steady job, a tiny blip would pass the next test alone."""
OUTLIER_DEVIATIONS = 6
"""Median absolute deviations: four standard deviations, if the noise is normal."""
FEWEST_STEPS_FOR_OUTLIER = 3
"""Of two steps, nothing says which is the odd one."""

# Measures: finding steps, and those that the capture cut.

LEAST_TRAINING_MODULE_SHARE = 0.1
"""Of all modules' time. A smaller module that is named like `train` is a helper, not the step."""
LEAST_UNMARKED_STEP_COVERAGE = 0.75
"""Of the time in which ops ran. With less inside them, steps that nobody marked say little."""
LEAST_MARKED_LAUNCHES = 0.5
"""Share of the launches from the first to the last. NVTX ranges with fewer in them are no steps."""
LEAST_WORK_OF_A_RANK = 0.2
"""Of the busiest process's in an export. One with less, in kernels and in time, only helps."""
MOST_KERNELS_OF_A_RANGE = 8
"""Distinct kernels. An NVTX range that launches more is a part of the job, and not one op."""
CUT_STEP_SHORTFALL = 0.05
"""Share of a step. In a very steady job, a first or last step is not cut for a tiny difference."""
CUT_STEP_DEVIATIONS = 5
"""Median absolute deviations. In a noisy job, a whole step may be short by chance."""
CUT_STEP_ASSUMED_NOISE = 0.2
"""Share of a step. It stands in where too few steps show how much they vary."""
EMPTY_STEP_SHARE = 0.05
"""Of a usual step's length and of its work. A last step with less of both is empty."""
FEWEST_REPEATS = 3
"""Work that comes twice may be a warm-up and a pass. Likewise, two steps in a row are no block."""
REPEAT_LENGTH_TOLERANCE = 0.25
"""Share of a step's kernels. Their number varies with the shapes, and an update adds some."""
OTHER_PROGRAM_SHARE = 0.15
"""Of a step's compute. Steps that each spend so much in ops that the other lacks are two kinds."""
OTHER_ATTENTION_SHARE = 0.02
"""The same, where one of them takes over twice as long."""
PART_OF_PROGRAM = 0.4
"""Likewise for steps that run only a part of the others' ops. Validation lacks about two thirds."""
LIKE_FORWARD = 0.6
"""Share of the usual ops before a backward pass. Work with so many is a forward pass."""
LIKE_SIZE = 0.1
"""Share of a serving step's tokens. Steps that differ by less take about as long."""
LIKE_CONTEXT = 0.25
"""Likewise for the tokens that they attend to. Only attention grows with those."""
ATTENTION_SHARE = 0.5
"""Of a serving step, at most, as a rule. So much of a difference in context counts as noise."""
SAMPLING_SHARE = 0.9
"""Of the compute that is launched between two serving marks. The rest prepares the next step."""
LOCKSTEP_SPREAD = 0.2
"""Share of a step. Ranks with unlike requests that differ by less are waiting for each other."""
PAUSE_FACTOR = 5
"""Times the usual gap. Before a prefill, a longer one is a wait for a request, not scheduling."""
PAUSE_SHARE_OF_STEP = 0.1
"""It must also be so long, since the usual gap may be next to nothing."""

# Measures: what the host does.

STEPS_WORK_SHARE = 0.1
"""Of all compute. A span that launches more is the job itself, whatever it is called."""
DENSE_LAUNCHES_MS = 1
"""A span that launches a kernel so often spends its time on that, and not on loading or saving."""
LONGEST_LAUNCH_GAP_MS = 0.5
"""Python takes up to so long from one eager op to the next, with a profiler's overhead."""
LONGEST_USUAL_CALL_MS = 0.1
"""Of a runtime call that waits for nothing. Most take under a fifth of that."""
WARM_UP_CALL_MS = 1
"""A runtime call that takes longer, with the device idle, is loading code or setting up."""
LONGEST_LAUNCH_DELAY_MS = 1
"""A free GPU starts a kernel in microseconds. If the first waits longer, it was not free."""
SMALLEST_QUEUE_GAPS = 0.02
"""Of a GPU's time. If the gaps between queued kernels add up to less, they can make no finding."""
BLOCKING_COPY_OVERRUN = 0.1
"""Share of the call. From pageable memory, it returns as the last piece of the copy begins."""
DRAINED_WITHIN_MS = 0.02
"""A device that is idle so soon after a sync had nothing more queued."""
MOST_OVERTAKING_KERNELS = 0.1
"""Of those that overlap on a stream. With more, they run side by side, and do not start early."""

# Measures: faulty profiles.

MOST_LOST_GRAPH_LAUNCHES = 0.05
"""Share of them. With more kernels missing, the idle time that they leave would be a finding."""
KERNEL_OVERRUN_FACTOR = 10
"""Times its usual length. Kernels on a stream may overlap, so only a gross excess is a bad time."""
STALL_OUTSIDE_STEPS_SHARE = 0.25
"""Of the time from the first step to the last. No step time includes it, so a long one is said."""
MOST_SILENT_STEP_SHARE = 0.25
"""The host runs ahead of its device, so it marks a few last steps that have no ops."""
SILENT_STEPS_ALLOWED = 2
"""The same allowance for a short capture, in which that share is less than a step or two."""

# Measures: whether two profiles are of one program, and of one job.

SAME_PROGRAM_LIKENESS = 0.5
"""Real runs before and after a fault or fix score 0.7 or more; different models, 0.5 at most."""
RAREST_PROGRAM_OP = 0.1
"""Times a step. Rarer ops warm up or save a checkpoint, and say nothing of the program."""
SAME_PACE_TOLERANCE = 0.1
"""Hosts that wait for each other have the same step time, but for the edges of the capture."""
MOST_SLIP_IN_A_JOB = 0.25
"""Of a step, from a capture's first third to its last. Collectives keep a job's hosts together."""
FEWEST_STEPS_FOR_SLIP = 6
"""Two in each third of the capture, so that no single step decides."""
MOST_ALIGNMENT_SHIFT = 16
"""Steps or collectives by which two hosts' series may be offset, since clocks may disagree."""
CLOCK_OFFSET_WEIGHT = 0.01
"""Small, since clocks may disagree: it only breaks ties between equally steady alignments."""

# Stragglers: how much evidence, and how much cost, a verdict takes. Costs are shares of the step.

FEWEST_WORKERS = 3
"""For a firm verdict. Of two workers, nothing says which is the normal one."""
FEWEST_STEPS = 5
"""For a firm verdict. In fewer, a steady lag cannot be told from a few unlucky steps."""
LEAST_STRAGGLER_COST = 0.03
"""Healthy workers differ a little too, so a cheaper cause is not named."""
LEAST_FIRM_STRAGGLER_COST = 0.04
"""A margin over the floor, so that a cause that noise lifts past it is only tentative."""
LEAST_COST_IN_SMALL_CAPTURE = 0.075
"""With too few workers or steps to measure the noise, only a large cost stands out."""
SECOND_COST_IN_SMALL_CAPTURE = 0.8
"""Share of the worst cost. In such a capture, a much smaller second cause may be noise."""
LEAST_IMBALANCE_COST = 0.06
"""Higher than for a straggler, since noise alone makes some worker last in every step."""
LEAST_FIRM_IMBALANCE_COST = 0.08
"""A margin over that floor, so that an imbalance that noise lifts past it is only tentative."""

# Stragglers: which workers are late.

FIRM_ALARM_CHANCE = 0.002
"""Of a false alarm in a run, however many workers it has. Low, since it can fail a gate."""
TENTATIVE_ALARM_CHANCE = 0.04
"""Likewise, but higher, since a tentative verdict says that it may be wrong."""
EXPECTED_WORKER_SPREAD = 0.015
"""Share of their own time. A few workers cannot show how much healthy ones differ."""
EXPECTED_SPREAD_WEIGHT = 4
"""In workers: enough to steady a small job's estimate, while a large job's data overrule it."""
EXPECTED_STEP_NOISE = 0.02
"""Share of a worker's own time. A single step cannot show how much steps vary."""
FEWEST_FREQUENT_STALLS = 3
"""Fewer do not give a rate to compare with that of the other hosts."""
SMALLEST_STALL = 0.10
"""Share of the step. In a very steady job, a tiny blip would pass the next test alone."""
STALL_DEVIATIONS = 4
"""Standard deviations of the noise, which a healthy worker hardly ever exceeds."""
LONG_STALL = 0.5
"""Share of the step. A stall so long matters even if it is too rare for statistics."""
RARE_STALL_STEP_SHARE = 1 / 3
"""Up to this, long stalls are outlier steps. Past it, they are how the host usually runs."""
FEWEST_FAST_WORKERS = 2
"""For a fast group to be the reference. A single fast worker may be the odd one."""
LEAST_FAST_WORKER_SHARE = 0.25
"""Of their role, likewise. A few fast workers in a large fleet do not make the rest stragglers."""
HEAVY_ROLE_EXCESS = 0.03
"""Share of the mean own time. Stages never split work exactly, so a smaller lead is no fault."""
HEAVY_ROLE_STANDARD_ERRORS = 4
"""So that noise from step to step does not make a role look heavy."""

# Stragglers: slow links.

SLOW_LINK_FACTOR = 1.3
"""Times as long as the transfers of comparable groups. Healthy links differ somewhat too."""
SLOW_LINK_QUANTILE = 0.25
"""Even its quick transfers must be that slow: a bad link is steady, unlike a hiccup."""
MINOR_LINK_LOSS = 0.05
"""Share of the worst group's loss. Lesser groups would hide which workers the slow ones share."""

# Waits that only a comparison of the ranks shows.

SMALLEST_UNKNOWN_WAIT = 0.01
"""Share of the step. A kernel that takes less on every worker hides no straggler that we name."""
WAIT_END_SPREAD = 0.1
"""Of how far a kernel's starts are apart. Work whose length makes up for so much is no chance."""
WAIT_END_JITTER = 0.25
"""Of how much its starts vary between two workers. The ends of real work vary more, not less."""
FEWEST_FOR_WAIT = 6
"""Executions to compare. Fewer may end together by chance."""
LEAST_WAIT_MS = 0.02
"""Starts that are closer are together anyway, as after a collective, and show nothing."""
SMALLEST_LATE_START = 0.03
"""Of all the recorded steps. Profilers never start quite together, and less moves no share."""
LIKE_LENGTHS = 3
"""Unnumbered steps are paired by their lengths, if any other pairing fits so many times worse."""
STEP_END_SLACK = 0.1
"""Share of a step. Unnumbered steps that end this close on two hosts are taken for the same."""

# Stragglers: matching collectives across workers.

CLOCK_SLACK = 0.001
"""Share of the step. Aligned clocks are still off by a little, so ends this close are together."""
MOST_CLOCK_SLACK = 0.02
"""Share of the step. Clocks cannot explain more, so spans further apart are not peers."""
LEAST_PEER_OVERLAP = 0.8
"""Share of executions. Peers overlap in all, but clock errors may hide that in a few."""
COLLECTIVE_END_SPREAD = 0.2
"""Share of the transfer. The members of a collective do not leave it at quite the same instant."""
GROUP_DISTANCE_FACTOR = 8
"""Times the distance to the nearest member's end, which shows how ragged a group's ends are."""
MATCHED_SHARE_TO_TRUST_OFFSETS = 0.98
"""With fewer spans matched, the guessed offsets may be wrong, so the hosts' clocks are tried."""
LEAST_CLOCK_JITTER_MS = 0.001
"""No timestamp is exact, so ends that agree perfectly do not make an offset certain."""
SMALL_OFFSET_PREFERENCE = 1e-6
"""Tiny, so that it only breaks ties: of two equally steady offsets, the smaller wins."""

# Stragglers: the replay.

MOST_REPLAYED = 20
"""Suspects in a run. Each takes two replays, so the rest get an estimated cost and no gain."""
EARLY_AFTER_IDLE = 0.2
"""Share of a worker's idle time. If it then waits so long in a collective, that was no wait."""
MOST_REPLAY_ERROR = 0.1
"""Share of the step. A replay that is further off has missed who waits for whom."""
LEAST_AWAITED_EXPOSURE = 0.1
"""Share of a collective. With less exposed, it runs behind compute and holds nothing up."""
QUEUED_COLLECTIVE_GAP_MS = 0.02
"""A collective that starts so soon after another ends was waiting for their stream."""
UNRECORDED_WAIT_SHARE = 0.1
"""Of the step. A transfer that much longer than usual waits for a worker that was not recorded."""
UNAVOIDABLE_WORK_JITTER = 0.015
"""Share of a worker's work. Healthy steps vary so much, and no balancing would remove it."""

# What waits for what on a host.

TIMESTAMP_ERROR_MS = 0.01
"""ROCm has stamped a kernel as ending 8 microseconds after the sync that awaited it."""
LONGEST_USUAL_LATENCY = 4
"""Times the median. On a busy host the mean is well above that, and it is the mean that adds up."""
TIME_SLICE_MS = 4
"""A thread that is ready may wait so long for a core. On a CPU, no latency is typically longer."""
LONGEST_STREAM_WAKE_MS = 0.05
"""A kernel that awaits another stream starts within this of the end of that stream's op."""
LONGEST_STAGING = 10
"""Times a blocking copy's own length. A call that takes longer to begin it is waiting."""
SHORTEST_LAUNCH_QUEUE = 200
"""Kernels. CUDA's and ROCm's queues hold about a thousand. A slow launch before that is work."""
FULL_LAUNCH_QUEUE = 0.9
"""Share of the most that a stream had queued. Launches block at depths a few percent apart."""
UNBLOCKED_LAUNCH_MS = 0.02
"""The most of a launch into a full queue that is work. The rest of it is a wait."""
SHORTEST_POLLING_MS, SHORTEST_SILENCE_MS = 1, 0.2
"""Of a wait that left no event, on a GPU and elsewhere. Kernels end often, so chance is easy."""
PROMPT_WAKE_ON_GPU_MS, PROMPT_WAKE_MS = 0.1, 0.5
"""A thread that waited goes on within this. One that spins is quicker than one that sleeps."""
LATE_WAKE = 0.05
"""Share of a wait. A busy host wakes later from a long one, having run something else."""
LONGEST_BATCH_TRANSFER = 0.2
"""Share of the step. Taking a batch from a `DataLoader`'s worker is work, but not so much."""
PACED_Z = 3.1
"""Fisher's z of an input span against the time before it. Work passes it once in a thousand."""
LEAST_DELAY_MADE_UP = 0.5
"""Share of a late start by which an input span is shorter. A wait makes up all, and work none."""

# What a fix would gain.
SURER_GAIN_LEADS = 0.5
"""Share of the best gain. With this much, a straggler or a known remedy is the first to fix."""

ATTAINABLE = 0.75
"""Efficiency. Vendors' best kernels sustain about this much of a datasheet's peak."""
HIDDEN = 0.2
"""Share of the time that a fix saves. If the step gains less, that time was hidden."""
SMALLEST_HIDDEN = 0.02
"""Share of the step. Of a smaller saving, nobody needs to hear where it went."""
FEWEST_SETTLED_STEPS = 2
"""A replay's first step begins as it was recorded. It is left out only if so many remain."""
LEAST_SAMPLED_COST = 0.5
"""Share of a finding's cost. If the replayed steps hold less of it, they cannot price it."""
SHRUNK = 0.2
"""Share of a finding's time. A smaller fall counts only if it explains a faster step."""

"""The steps that every answer rests on."""

from xfleet.measures import FEWEST_FOR_AN_OUTLIER, OUTLIER_DEVIATIONS, OUTLIER_EXCESS

# Of a run's steps: not those of a host with a grave doubt, nor a CPU's beside accelerators, nor
# those that the capture cut. Where that would leave none, they stay.
_TRUSTED = """
    SELECT * EXCLUDE (transfer_ps, step_num, is_complete),
           grave.host IS NOT NULL AS is_doubted, is_complete IS NULL AS is_old
    FROM all_steps LEFT JOIN (SELECT DISTINCT run, host FROM doubts WHERE is_grave) AS grave
    USING (run, host)
    QUALIFY rank() OVER (PARTITION BY run ORDER BY is_doubted, NOT device ^@ '/device:') = 1
        AND rank() OVER (
            PARTITION BY run, step_name
            ORDER BY is_doubted, NOT device ^@ '/device:', is_complete IS false
        ) = 1
"""

# Rows of format 1 have no period. An outlier takes far longer than its own worker's other steps,
# and a stall is an outlier on half of the workers.
CREATE_COUNTED = f"""
    CREATE TEMP TABLE counted AS
    WITH ordered AS (
        SELECT *, row_number() OVER in_time = 1 AS is_first,
               lead(start_ps) OVER in_time - start_ps AS to_next_ps
        FROM ({_TRUSTED})
        WINDOW in_time AS (PARTITION BY run, host, device, step_name ORDER BY start_ps)
    ), timed AS (
        SELECT * REPLACE (coalesce(
            period_ps, to_next_ps,
            duration_ps + coalesce(median(gap_ps) FILTER (NOT is_first) OVER worker, 0)
        )::DOUBLE AS period_ps)
        FROM ordered WINDOW worker AS (PARTITION BY run, host, device, step_name)
    )
    SELECT * EXCLUDE (steps, spread_ps),
           steps >= {FEWEST_FOR_AN_OUTLIER} AND period_ps > usual_ps + greatest(
               {OUTLIER_EXCESS} * usual_ps, {OUTLIER_DEVIATIONS} * spread_ps
           ) AS is_outlier,
           avg(is_outlier::INT) OVER (PARTITION BY run, step_name, step) >= 0.5 AS is_stall
    FROM timed JOIN (
        SELECT run, host, device, step_name, count(*) AS steps,
               median(period_ps) AS usual_ps, mad(period_ps) AS spread_ps
        FROM timed GROUP BY ALL
    ) USING (run, host, device, step_name)
"""

"""The Dagster recipe, under a real daemon."""

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster._core.scheduler.instigation import ScheduleInstigatorData
from story import Story


def test_dagster_comes_through_a_bad_night_with_a_backfill_beside_it(rig, monkeypatch):
    story = Story(rig)
    definitions = story.copy("dagster_defs.py")
    home = rig.folder / "dagster"
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    story.env |= {"DAGSTER_HOME": str(home), "DAGSTER_DISABLE_TELEMETRY": "1"}
    for name, value in story.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(story.recipe)
    instance = rig.enter_context(dg.DagsterInstance.get())

    story.run("dagster", "schedule", "start", "--start-all", "-f", definitions)
    # The daemon makes up for the last tick of a schedule that was on by then.
    (schedule,) = instance.all_instigator_state()
    earlier = ScheduleInstigatorData(schedule.instigator_data.cron_schedule, story.tick.timestamp() - 1)
    instance.update_instigator_state(schedule.with_data(earlier))
    story.run("dagster", "job", "backfill", "--noprompt", "--partitions", story.backfill_day, "-f", definitions)
    story.start("dagster-daemon", "run", "-f", definitions)

    def ended(day):
        runs = dg.RunsFilter(tags={"dagster/partition": day})
        return story.await_end(lambda: next((run for run in instance.get_runs(runs) if run.is_finished), None))

    def succeeds_again(options):
        """Re-execute the night with its tags, as Dagster's UI does."""
        job = ReconstructableJob.for_file(definitions, "job")
        with dg.execute_job(job, instance, tags=night.tags, reexecution_options=options) as result:
            return result.success

    night = ended(story.day)
    assert night.is_failure
    story.check_the_night_lacks_only_the_failing_customer()
    assert ended(story.backfill_day).is_success
    story.check_the_backfill_is_the_latest_and_apart_from_the_night()

    assert succeeds_again(dg.ReexecutionOptions.from_failure(night.run_id, instance))
    story.check_extracting_again_completed_both_plans()

    assert succeeds_again(dg.ReexecutionOptions(night.run_id))
    story.check_running_all_again_fetched_the_new_list()

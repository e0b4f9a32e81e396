"""Hand a video to a job that outlasts any function, and start another job if that one goes silent."""

from crux_cloud import App, Step, StepError, current_attempt

app = App("videos")
jobs: dict[str, str] = {}
"""A stand-in for ECS or Batch: the token that each job was given, by idempotency key."""

TRIES = 3


@app.step
def start_job(video: str, token: str) -> None:
    jobs[current_attempt().key] = token  # As with ECS's clientToken, a repeat starts no second job.


@app.workflow("transcode")
def transcode(step: Step, video: str) -> str:
    for _ in range(TRIES):
        # Each job has a question of its own, so one that was given up can't answer for the next.
        question = step.question("job", returns=str)
        start_job(video, question.token)
        try:
            answer = step.wait_for_answer("result", question, timeout="12h", heartbeat="5m")
        except StepError:  # The job reported an error, or its heartbeats stopped.
            continue
        if answer:
            return answer.value
    raise RuntimeError(f"None of {TRIES} jobs finished.")


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app) as cloud:
        client = cloud.client()  # In a real job, Client(url=...). The token is its only credential.
        run = transcode.trigger("talk.mov")
        cloud.advance("6m")
        print(f"The first job sent no heartbeat. Jobs started after 6 minutes: {len(jobs)}")

        *_, token = jobs.values()
        for _ in range(30):
            client.heartbeat(token)
            cloud.advance("4m")
        print(f"The second sent one every 4 minutes. Jobs started after 2 more hours: {len(jobs)}")

        client.answer(token, "talk.mp4")
        cloud.drain()
        print(f"It answered, and the run returned {app.runs.wait(run.id)}")


if __name__ == "__main__":
    main()

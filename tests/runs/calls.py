"""Short ways to write a run's steps, and to wait for one."""

import asyncio


def step(name, /, **arguments):
    tool, _, action = name.partition(".")
    return {"tool": f"{tool}_write", "arguments": {"action": action, **arguments}}


def edit(path, old, new, **more):
    return step("scout.edit", target=f"local:{path}", old=old, new=new, **more)


def shell(script, **more):
    return step("scout.exec", command=script, shell=True, **more)


def call_of(one):
    """A step as the arguments of an MCP client's `call_tool`."""
    return one["tool"], one["arguments"] | {"response_format": "json"}


async def answering(gateway, name, /, *answers, **arguments):
    """Give these answers in turn, and then yes. Returns the last reply and the questions' texts."""
    answers, asked = list(answers), []
    while (reply := await gateway.call(name, **arguments)).question:
        asked.append(reply.question.text)
        is_yes = answers.pop(0) if answers else True
        (gateway.gateway.approve if is_yes else gateway.gateway.refuse)(reply.question.id)
    return reply, asked


def outcomes(reply):
    return [each["outcome"] for each in reply.data["steps"]]


async def ended(gateway, job):
    async with asyncio.timeout(90):
        while True:
            answer = (await gateway.call("gateway.job.get", id=job, wait_seconds=5)).data
            if answer["state"] not in ("waiting", "running"):
                return answer


async def findings(gateway):
    return (await gateway.ok("gateway.status"))["findings"]

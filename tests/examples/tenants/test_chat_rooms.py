from examples.tenants.chat_rooms import app, replies


def test_each_tenants_room_answers_its_own_messages_once_and_in_order(local_cloud, faults):
    cloud = local_cloud(app, faults=faults and faults.only(faults.seed), parameters={"Auth": "ApiKey"})
    clients = {
        tenant: cloud.client(api_key=cloud.create_key("chat", "chat.said", grants=["runs"], tags={"tenant": tenant}))
        for tenant in ("acme", "globex")
    }
    if faults:
        cloud.faults = faults
    for number in (1, 2):
        for tenant, client in clients.items():
            message = {"room": "lobby", "text": f"{tenant} {number}"}
            send = lambda client=client, message=message, key=str(number): client.emit(  # noqa: E731
                "chat.said", message, idempotency_key=key
            )
            cloud.spawn(send) if faults else send()
        cloud.advance("10m")
    cloud.advance("2h")

    for tenant, client in clients.items():
        (room,) = client.runs.list(status="completed", tags={"room": "lobby"})
        assert replies(client, room.id) == [f"You said {tenant} 1.", f"You said {tenant} 1 and {tenant} 2."]

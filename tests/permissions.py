"""What each function's role allows, and what its requests need."""

from fnmatch import fnmatchcase

from crux_cloud._project import ACCOUNT, REGION

# Lambda itself uses these, to deliver to a function and to keep its logs and failures.
PLATFORM = ("logs:*", "dynamodb:*Stream*", "dynamodb:GetRecords", "dynamodb:GetShardIterator")
PLATFORM += ("sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes")
PLATFORM += ("kms:Decrypt", "kms:GenerateDataKey")  # Other services use these, on the caller's behalf.
ITEM_ACTIONS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}


def as_list(value):
    return value if isinstance(value, list) else [value]


def grants(cloud, function, without=()):
    """Each (action, resource) of the function's role."""
    resources = [each for each in cloud._template.resources if each.id not in without]
    (role,) = (each for each in resources if each.arn == cloud._stack.functions[function].resource.properties["Role"])
    managed = [each.properties for each in resources if each.ref in role.properties.get("ManagedPolicyArns", ())]
    attached = [each.properties for each in resources if role.ref in each.properties.get("Roles", ())]
    return {
        (action, resource)
        for policy in [*managed, *attached, *role.properties["Policies"]]
        for statement in policy["PolicyDocument"]["Statement"]
        for action in as_list(statement["Action"])
        for resource in as_list(statement["Resource"])
        if not any(fnmatchcase(action, pattern) for pattern in PLATFORM) or resource.endswith("deadletters")
        if "failurebucket" not in resource
    }


def needs(request):
    """Each (action, resource) that a request needs. A transaction is authorized by its items' actions."""
    params, where = request.params, f"{REGION}:{ACCOUNT}"
    table = f"arn:aws:dynamodb:{where}:table/"
    if request.operation == "TransactWriteItems":
        actions = (pair for entry in params["TransactItems"] for pair in entry.items())
        return {(f"dynamodb:{ITEM_ACTIONS[kind]}", table + action["TableName"]) for kind, action in actions}
    action = f"{request.service}:{request.operation.removesuffix('Batch')}"
    if request.service == "dynamodb":
        index = f"/index/{params['IndexName']}" if "IndexName" in params else ""
        return {(action, table + name + index) for name in params.get("RequestItems") or [params["TableName"]]}
    if request.service == "sqs":
        return {(action, f"arn:aws:sqs:{where}:{params['QueueUrl'].rpartition('/')[2]}")}
    if request.service == "s3":
        bucket = f"arn:aws:s3:::{params['Bucket']}"
        to_list, on_the_object = ("s3:ListBucket", bucket), (action, f"{bucket}/{params.get('Key')}")
        # Only a reader that may list the bucket is told that an object is missing.
        return {"ListObjectsV2": {to_list}, "GetObject": {on_the_object, to_list}}.get(
            request.operation, {on_the_object}
        )
    if request.operation == "Invoke":
        return {("lambda:InvokeFunction", f"arn:aws:lambda:{where}:function:{params['FunctionName']}")}
    if request.service == "ssm":
        return {(action, f"arn:aws:ssm:{where}:parameter{params['Name']}")}
    return {(action, "*")}


def covers(grant, need):
    return grant[0] == need[0] and fnmatchcase(need[1], grant[1])


def needs_by_function(requests):
    """Leaves out what the tests' own steps and subscribers do to resources outside the stack."""
    found = {}
    for request in requests:
        if request.function:
            own = {
                need for need in needs(request) if not need[0].startswith("events:") and not need[1].endswith("/rows")
            }
            found.setdefault(request.function, set()).update(own)
    return found


def missing(cloud, requests):
    return {
        (function, *need)
        for function, needed in needs_by_function(requests).items()
        for allowed in [grants(cloud, function)]
        for need in needed
        if not any(covers(grant, need) for grant in allowed)
    }

"""The construct. It includes the template that `crux build` would write, so that there is no second description."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aws_cdk as cdk
import jsii
from aws_cdk import aws_dynamodb, aws_iam, aws_kms, aws_s3_assets, aws_sqs
from aws_cdk.cloudformation_include import CfnInclude
from constructs import Construct

from crux_cloud._codec import digest
from crux_cloud._errors import ConfigError, quote
from crux_cloud._packaging import ARCHIVE, pack, publish_each_change, resources_with_local_files
from crux_cloud._project import FUNCTIONS, Json, Stack, fault_in_value, read_stack, suggestion

from ._template import as_part_of_a_stack

_TOKEN = "set-at-deploy"

Value = str | int | Sequence[str]


@jsii.implements(aws_iam.IGrantable)
class CruxApp(Construct):  # type: ignore[misc]
    """One app's table, queues, API and functions, built from the folder `project`, which has its crux.yaml.

    `environment` adds variables to the functions, and `parameters` sets those of the stack. Both may hold tokens.
    What is granted to this construct is granted to the app's code. With `check_import=False`, the build doesn't
    import the app.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        project: str | os.PathLike[str] = ".",
        environment: Mapping[str, str] | None = None,
        parameters: Mapping[str, Value] | None = None,
        check_import: bool = True,
    ) -> None:
        super().__init__(scope, id)
        stack, environment = read_stack(Path(project)), dict(environment or {})
        _refuse_what_cannot_be_included(stack, environment)
        values = _parameter_values(stack.document["Parameters"], parameters or {})
        texts = {name: _as_text(value) for name, value in values.items()}
        tokens = {name for name, text in texts.items() if _TOKEN in text}
        outer = cdk.Stack.of(self)
        self._name = re.sub(r"[^A-Za-z0-9]", "", self.node.path.removeprefix(outer.node.path))

        with TemporaryDirectory() as scratch:
            built = pack(
                stack,
                archive := Path(scratch, ARCHIVE),
                lambda sentence: print(f"{id}: {sentence}", file=sys.stderr),
                check_import=check_import,
                parameters=texts,
                variables={name: None if _is_token(value) else value for name, value in environment.items()},
            )
            # CDK writes the parameters' values into the template, where SAM sees them.
            is_left_open = len(values) < len(stack.document["Parameters"])
            has_tokens = bool(tokens) or any(map(_is_token, environment.values()))
            publish_each_change(built, has_unknown_values=is_left_open or has_tokens)
            code = aws_s3_assets.Asset(self, "Code", path=str(archive))
            document = as_part_of_a_stack(built, stack.base, self._name, texts, tokens)
            (template := Path(scratch, "template.json")).write_text(json.dumps(document))
            self.template = CfnInclude(
                self, "Template", template_file=str(template), preserve_logical_ids=False, parameters=values
            )
            """The included template. `template.get_resource("Table")` gives one of its resources."""

        # The outputs are found by these names, as in `crux verify --stack`.
        for name in document["Outputs"]:
            self.template.get_output(name).override_logical_id(self._name + name)
        self._roles = _Roles(self, [self._resource(f"{each.capitalize()}Role") for each in FUNCTIONS])
        for name, resource in document["Resources"].items():
            if resource.get("Properties", {}).get("CodeUri") == ARCHIVE:
                self._configure(self._resource(name), code, environment)

        worker = self._resource(FUNCTIONS["worker"])
        worker.add_property_override("Environment.Variables.CRUX_TAGS", cdk.Lazy.string(_DigestOfTags(worker)))

        self.stack_name: str = f"{outer.stack_name}/{self._name}"
        """What names this app in `--stack`, `Client(stack=...)` and `App(stack=...)`."""
        api = self._resource("HttpApi").ref
        self.api_url: str = f"https://{api}.execute-api.{outer.region}.{outer.url_suffix}"
        """The address of the HTTP API."""
        key_arn = values.get("KmsKeyArn") or None
        self.table = aws_dynamodb.Table.from_table_attributes(
            self,
            "Table",
            table_name=self._resource("Table").ref,
            grant_index_permissions=True,
            encryption_key=aws_kms.Key.from_key_arn(self, "Key", key_arn) if key_arn else None,
        )
        """The app's DynamoDB table."""
        self.ingest_queue = aws_sqs.Queue.from_queue_attributes(
            self,
            "IngestQueue",
            queue_arn=self._resource("IngestQueue").get_att("Arn").to_string(),
            queue_url=self._resource("IngestQueue").ref,
            key_arn=key_arn,
        )
        """The queue whose messages become events."""

    @property
    def grant_principal(self) -> aws_iam.IPrincipal:
        """The roles of all six functions, since each of them imports the app."""
        return self._roles

    def grant_emit(self, grantee: aws_iam.IGrantable) -> None:
        """Let a function, a role or a user emit over HTTPS, as the stack's emitter policy does."""
        for statement in self._resource("EmitterPolicy").policy_document["Statement"]:
            resources = statement["Resource"] if isinstance(statement["Resource"], list) else [statement["Resource"]]
            arns = [cdk.Token.as_string(each) for each in resources]
            aws_iam.Grant.add_to_principal(grantee=grantee, actions=[statement["Action"]], resource_arns=arns)

    def _resource(self, name: str) -> Any:
        return self.template.get_resource(name)

    def _configure(self, function: Any, code: aws_s3_assets.Asset, environment: Mapping[str, str]) -> None:
        function.add_property_override("CodeUri", {"Bucket": code.s3_bucket_name, "Key": code.s3_object_key})
        for name, value in environment.items():
            function.add_property_override(f"Environment.Variables.{name}", value)
        function.node.add_dependency(self._roles.policy)  # New code mustn't run before its permissions exist.


@jsii.implements(cdk.IStableStringProducer)
class _DigestOfTags:
    """SAM asks for a new version if only a tag has changed, and Lambda refuses that unless a variable has too."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def produce(self) -> str:
        return digest(dict(self._function.tags.tag_values()))[:16]


class _Roles(aws_iam.CompositePrincipal):  # type: ignore[misc]
    """Several roles as one principal, whose permissions are in one policy."""

    def __init__(self, scope: Construct, roles: Sequence[Any]) -> None:
        super().__init__(*(aws_iam.ArnPrincipal(role.attr_arn) for role in roles))
        imported = [aws_iam.Role.from_role_name(scope, role.node.id, role.ref) for role in roles]
        self.policy = aws_iam.Policy(scope, "Grants", roles=imported)
        self._account: str = cdk.Stack.of(scope).account

    @property
    def principal_account(self) -> str:
        """Without this, CDK would name the roles in the policy of each resource that they are granted, in a cycle."""
        return self._account

    def add_to_principal_policy(self, statement: aws_iam.PolicyStatement) -> aws_iam.AddToPrincipalPolicyResult:
        self.policy.add_statements(statement)
        return aws_iam.AddToPrincipalPolicyResult(statement_added=True, policy_dependable=self.policy)


def _refuse_what_cannot_be_included(stack: Stack, environment: Mapping[str, str]) -> None:
    if not all(isinstance(resource, dict) for resource in stack.document["Resources"].values()):
        raise ConfigError("CDK can't include the Fn::ForEach of crux.yaml. Declare those resources in CDK.")
    if ids := resources_with_local_files(stack):
        raise ConfigError(f"In crux.yaml, {ids[0]} names a local file or folder. Declare that resource in CDK.")
    for name, value in environment.items():
        if not re.fullmatch(r"(?!CRUX_)[A-Za-z]\w*", str(name), re.ASCII) or not isinstance(value, str):
            raise ConfigError(
                f"environment= can't set {quote(name)}. Give text, under a name of letters, digits and underscores "
                "that doesn't begin with CRUX_."
            )


def _parameter_values(declared: Json, given: Mapping[str, Value]) -> dict[str, Any]:
    """Take what is given, or else the default. A parameter with neither stays one of the stack's."""
    for name in given:
        if name not in declared:
            raise ConfigError(f"The app has no parameter {quote(name)}.{suggestion(name, declared)}")
    values = {}
    for name, parameter in declared.items():
        is_looked_up = parameter["Type"].startswith("AWS::SSM::Parameter::Value")
        value = given.get(name, None if is_looked_up else parameter.get("Default"))
        if isinstance(value, str | int) and not _is_token(value) and (fault := fault_in_value(parameter, value)):
            raise ConfigError(f"The parameter {name} {fault}")
        if value is not None:
            values[name] = value.split(",") if "List" in parameter["Type"] and isinstance(value, str) else value
    return values


def _is_token(value: Any) -> bool:
    return bool(cdk.Token.is_unresolved(value))


def _as_text(value: Any) -> str:
    """All that can be known of a token before the deploy is that it isn't empty."""
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return _TOKEN if _is_token(value) else str(value)

AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Durable events and workflows (crux-cloud)

# A project's crux.yaml is merged over this file, for `crux build`, CDK and LocalCloud alike.
# Never rename a resource: CloudFormation would replace it.

Conditions:
  UsesApiKeys: !Equals [!Ref Auth, ApiKey]
  HasRetention: !Not [!Equals [!Ref RetentionDays, "0"]]
  HasWarmWrites: !Not [!Equals [!Ref WarmWriteUnits, "4000"]]
  HasWarmReads: !Not [!Equals [!Ref WarmReadUnits, "12000"]]
  HasWarmIndex: !Not [!Equals [!Ref WarmIndexWriteUnits, "4000"]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]

Parameters:
  App:
    Type: String
    Default: examples.shop:app
    AllowedPattern: '[\w.]+:\w+'
    ConstraintDescription: Write module:attribute, such as acme.flows:app.
    Description: Where the functions find the app, as module:attribute
  Auth:
    Type: String
    Default: IAM
    AllowedValues: [IAM, ApiKey]
    Description: How callers of the API identify themselves. Keys come from `crux keys create`.
  WebhookSecrets:
    Type: String
    Default: /webhooks/*
    AllowedPattern: '/.+'
    Description: The SSM parameters that the API may read, for app.webhook(secret_parameter=...)
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic for the alarms to notify
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: '(arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+)?'
    ConstraintDescription: Give a key's ARN, and not its id or an alias.
    Description: A KMS key of your own, for the table, the buckets, the queues and the logs
  RetentionDays:
    Type: Number
    Default: 0
    MinValue: 0
    Description: Remove finished runs, events and idempotency keys after this many days. 0 keeps them for ever.
  WarmWriteUnits:
    Type: Number
    Default: 4000
    MinValue: 4000
    Description: Write units a second that the table takes without first growing. Raising it has a one-time fee, and can't be undone.
  WarmReadUnits:
    Type: Number
    Default: 12000
    MinValue: 12000
    Description: The same for read units
  WarmIndexWriteUnits:
    Type: Number
    Default: 4000
    MinValue: 4000
    MaxValue: 128000 # The sweeper reads one shard for every 125, and keeps its place in each in one item.
    Description: The same for write units of each of the table's two indexes
  LogRetentionDays:
    Type: Number
    Default: 30
  ApiRateLimit:
    Type: Number
    Default: 500
    Description: Requests a second, for each route
  ApiBurstLimit:
    Type: Number
    Default: 1000
  # For steps and subscribers. The subnets need a way to DynamoDB, S3, SQS, Lambda and whatever your code calls.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""

Mappings:
  CruxSettings:
    # How many invocations each queue may have at once, from 2 to 1,000. Keep the sum under the account's Lambda
    # quota, or a backlog will starve the API and the relay: `crux doctor` compares them. They aren't parameters
    # because some emulators would take those for text.
    MaximumConcurrency:
      Workers: 200
      Subscribers: 100
      Ingest: 50
      Visits: 20
      Removals: 5
    # How many requests to the API may wait at once, from 0 to 1,000: followers of runs, and callers with `?wait=`.
    # Each holds an invocation, so these count towards the account's quota too. Any more are answered at once.
    WaitingRequests:
      Followers: 100
      Callers: 100
    # For steps and subscribers, up to 1,800. A step is sure of only half of it. A run whose worker was killed goes on
    # when this is over.
    Timeout:
      Seconds: 300
    # How many batches of each of the stream's shards are relayed at once, from 1 to 10. Memory sets the share of a CPU.
    Relay:
      ParallelizationFactor: 10
      MemorySize: 1024

Globals:
  Function:
    MemorySize: 512
    Timeout: !FindInMap [CruxSettings, Timeout, Seconds]
    Environment:
      Variables:
        CRUX_API_URL: !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
        CRUX_APP: !Ref App
        CRUX_TABLE: !Ref Table
        CRUX_BUCKET: !Ref Bucket
        CRUX_RUN_QUEUE_URL: !Ref RunQueue
        CRUX_INDEX_WRITE_UNITS: !Ref WarmIndexWriteUnits
        CRUX_STACK_NAME: !Ref AWS::StackName
        POWERTOOLS_SERVICE_NAME: !Ref AWS::StackName
    CodeUri: .
    Runtime: python3.13
    Architectures: [arm64]

Resources:
  # What the app's code may do. Every function has it, since every function imports the app.
  AppAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # This one lets them call app.runs.list().
          - Effect: Allow
            Action: dynamodb:Query
            Resource: !Sub ${Table.Arn}/index/*

  # ---- Data: it outlives the stack.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      # Each is sent only if it is set. It grows with the traffic, and DynamoDB refuses to lower it.
      WarmThroughput: !If
        - HasWarmWrites
        - WriteUnitsPerSecond: !Ref WarmWriteUnits
          ReadUnitsPerSecond: !If [HasWarmReads, !Ref WarmReadUnits, !Ref AWS::NoValue]
        - !If [HasWarmReads, {ReadUnitsPerSecond: !Ref WarmReadUnits}, !Ref AWS::NoValue]
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: S}
        - {AttributeName: due_at, AttributeType: "N"}
        - {AttributeName: listing, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      # Both are sparse, and project nothing that changes: an index write costs as much as a table write.
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: due_shard, KeyType: HASH}
            - {AttributeName: due_at, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [workflow]}
          WarmThroughput: !If [HasWarmIndex, {WriteUnitsPerSecond: !Ref WarmIndexWriteUnits}, !Ref AWS::NoValue]
        - IndexName: listing
          KeySchema:
            - {AttributeName: listing, KeyType: HASH}
            - {AttributeName: pk, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
          WarmThroughput: !If [HasWarmIndex, {WriteUnitsPerSecond: !Ref WarmIndexWriteUnits}, !Ref AWS::NoValue]
      StreamSpecification:
        StreamViewType: NEW_AND_OLD_IMAGES
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      SSESpecification: !If [HasKmsKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  # Values too large for an item, under values/.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKmsKey
            - ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
              BucketKeyEnabled: true
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  # Stream batches that the relay or ingest gave up on. Only S3 gets whole records; a queue would get pointers that
  # expire with the stream. It is a bucket of its own, because Lambda needs to write anywhere in it.
  FailureBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKmsKey
            - ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
              BucketKeyEnabled: true
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  # For the functions that emit, or that run your code, which can call anything in the library.
  DataAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A transaction is authorized by its items' actions.
          - Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:BatchWriteItem
              - dynamodb:ConditionCheckItem
              - dynamodb:DeleteItem
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:UpdateItem
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
            Resource: !Sub ${Bucket.Arn}/values/*
          # Without this, S3 says "denied" of an object that has been erased.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn

  # For the relay and the sweeper, which only index events and wake runs.
  SettlingAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:BatchGetItem
              - dynamodb:BatchWriteItem
              - dynamodb:GetItem
              - dynamodb:PutItem
              - dynamodb:Query
              - dynamodb:UpdateItem
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub ${Bucket.Arn}/values/*
          # Without this, S3 says "denied" of an object that has been erased.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn

  # It names this stack's data, and not the key. So the roles have it before a deploy sets KmsKeyArn, and can still read
  # the objects and messages that are under an earlier key after one changes it.
  KeyAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: dynamodb.*
                kms:EncryptionContext:aws:dynamodb:tableName: !Ref Table
          - Effect: Allow
            Action: ["kms:Decrypt", "kms:GenerateDataKey"]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: s3.*
                kms:EncryptionContext:aws:s3:arn:
                  - !GetAtt Bucket.Arn
                  - !Sub ${Bucket.Arn}/*
                  - !GetAtt FailureBucket.Arn
                  - !Sub ${FailureBucket.Arn}/*
          - Effect: Allow
            Action: ["kms:Decrypt", "kms:GenerateDataKey"]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: sqs.*
                kms:EncryptionContext:aws:sqs:arn:
                  - !GetAtt IngestQueue.Arn
                  - !GetAtt IngestDeadLetters.Arn
                  - !GetAtt RunQueue.Arn
                  - !GetAtt RunDeadLetters.Arn
                  - !GetAtt SubscriberQueue.Arn
                  - !GetAtt SubscriberDeadLetters.Arn
                  - !GetAtt VisitQueue.Arn
                  - !GetAtt RemovalQueue.Arn
          - Effect: Allow
            Action: ["kms:Decrypt", "kms:GenerateDataKey"]
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: logs.*
                kms:EncryptionContext:aws:logs:arn:
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${ApiLogs}
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${IngestLogs}
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${RelayLogs}
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${WorkerLogs}
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${SubscribersLogs}
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${SweeperLogs}

  # ---- API: HTTPS requests in, one transaction each.

  HttpApi:
    Type: AWS::ApiGatewayV2::Api
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  ApiStage:
    Type: AWS::ApiGatewayV2::Stage
    Properties:
      ApiId: !Ref HttpApi
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref ApiRateLimit
        ThrottlingBurstLimit: !Ref ApiBurstLimit

  ApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref HttpApi
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt ApiFunction.Arn
      PayloadFormatVersion: "2.0"

  # With API keys the gateway lets a request through, and the handler checks it.
  EmitRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /events/{name}
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  EmitManyRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /events
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  TriggerRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /workflows/{name}/runs
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  ListRunsRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /runs
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  GetRunRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /runs/{id}
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  CancelRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /runs/{id}/cancel
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  RetryRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /runs/{id}/retry
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  UpdatesRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /runs/{id}/updates
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  ShareRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /runs/{id}/share
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  CreateMachineRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: PUT /machines/{name}/{id}
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  GetMachineRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /machines/{name}/{id}
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  SendRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /machines/{name}/{id}/events
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  OpenApiRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /openapi.json
      AuthorizationType: !If [UsesApiKeys, NONE, AWS_IAM]
      Target: !Sub integrations/${ApiIntegration}

  WebhookRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /webhooks/{name}
      AuthorizationType: NONE # The handler checks the sender's signature.
      Target: !Sub integrations/${ApiIntegration}

  # A question's token is the only credential of these three. An access log must leave out their paths.
  AnswerRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /answers/{token}
      AuthorizationType: NONE
      Target: !Sub integrations/${ApiIntegration}

  AnswerErrorRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /answers/{token}/error
      AuthorizationType: NONE
      Target: !Sub integrations/${ApiIntegration}

  HeartbeatRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: POST /answers/{token}/heartbeat
      AuthorizationType: NONE
      Target: !Sub integrations/${ApiIntegration}

  # A shared link's token is the only credential of these two. An access log must leave out their paths.
  FollowRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: GET /follow/{token}
      AuthorizationType: NONE
      Target: !Sub integrations/${ApiIntegration}

  FollowPreflightRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref HttpApi
      RouteKey: OPTIONS /follow/{token}
      AuthorizationType: NONE
      Target: !Sub integrations/${ApiIntegration}

  # For the roles of services that emit. It is attached to nothing here.
  EmitterPolicy:
    Type: AWS::IAM::ManagedPolicy
    # IAM won't delete a policy that another stack's role still has, and that would fail the whole deletion.
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: execute-api:Invoke
            Resource:
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/events
              - !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/$default/POST/events/*
          # Client(stack=...) reads the API's URL from the outputs.
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*

  ApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref ApiFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${HttpApi}/*

  ApiFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Handler: handlers.api.handler
      Environment:
        Variables:
          CRUX_WAITING_CALLERS: !Sub ["${AsText}", {AsText: !FindInMap [CruxSettings, WaitingRequests, Callers]}]
          CRUX_WAITING_FOLLOWERS: !Sub ["${AsText}", {AsText: !FindInMap [CruxSettings, WaitingRequests, Followers]}]
      Timeout: 29
      Role: !GetAtt ApiRole.Arn
      LoggingConfig:
        LogGroup: !Ref ApiLogs

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref DataAccess, !Ref AppAccess, !Ref KeyAccess]
      Policies:
        - PolicyName: api
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt ApiLogs.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/*
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt RunQueue.Arn
              - Effect: Allow
                Action: ssm:GetParameter
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${WebhookSecrets}
              # For a secret under a KMS key of your own. It decrypts nothing but those parameters.
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:${AWS::AccountId}:key/*
                Condition:
                  StringLike:
                    kms:ViaService: ssm.*
                    kms:EncryptionContext:PARAMETER_ARN: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${WebhookSecrets}

  # ---- Ingest: events from AWS services, through its queue or invoked directly.

  IngestQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 360
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt IngestDeadLetters.Arn
        maxReceiveCount: 5

  IngestDeadLetters:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  IngestFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      LocalFailures: retry
    Properties:
      Handler: handlers.ingest.handler
      Timeout: 60
      Role: !GetAtt IngestRole.Arn
      LoggingConfig:
        LogGroup: !Ref IngestLogs
      Environment:
        Variables:
          CRUX_INGEST_QUEUE_ARN: !GetAtt IngestQueue.Arn
          CRUX_INGEST_DEAD_LETTERS_URL: !Ref IngestDeadLetters
      # An asynchronous invocation that keeps failing is kept too.
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt IngestDeadLetters.Arn}
      Events:
        Messages:
          Type: SQS
          Properties:
            Queue: !GetAtt IngestQueue.Arn
            ScalingConfig:
              MaximumConcurrency: !FindInMap [CruxSettings, MaximumConcurrency, Ingest]
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]

  IngestLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  IngestRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref DataAccess, !Ref AppAccess, !Ref KeyAccess]
      Policies:
        - PolicyName: ingest
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt IngestLogs.Arn
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: !GetAtt IngestQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt IngestDeadLetters.Arn

  # ---- Relay: reconciles events and waiters, and turns queued runs into messages.

  RelayFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Handler: handlers.relay.handler
      Timeout: 60
      MemorySize: !FindInMap [CruxSettings, Relay, MemorySize]
      Role: !GetAtt RelayRole.Arn
      LoggingConfig:
        LogGroup: !Ref RelayLogs
      Environment:
        Variables:
          CRUX_SUBSCRIBER_QUEUE_URL: !Ref SubscriberQueue
      Events:
        Stream:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Table.StreamArn
            # LATEST would skip what is written in the minutes that a new mapping takes to start.
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            ParallelizationFactor: !FindInMap [CruxSettings, Relay, ParallelizationFactor]
            # Unbounded retries would let one bad record block its shard for a day.
            BisectBatchOnFunctionError: true
            MaximumRetryAttempts: 10
            DestinationConfig:
              OnFailure:
                Destination: !GetAtt FailureBucket.Arn
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"NewImage": {"kind": {"S": ["entry", "event", "machine", "waiter"]}}}}'
                - Pattern: '{"dynamodb": {"NewImage": {"kind": {"S": ["run"]}, "status": {"S": ["queued", "waiting"]}}}}'
                - Pattern: '{"dynamodb": {"NewImage": {"kind": {"S": ["run"]}, "closing": {"S": ["yes"]}}}}'

  RelayLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  RelayRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref SettlingAccess, !Ref AppAccess, !Ref KeyAccess]
      Policies:
        - PolicyName: relay
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt RelayLogs.Arn
              - Effect: Allow
                Action:
                  - dynamodb:DescribeStream
                  - dynamodb:GetRecords
                  - dynamodb:GetShardIterator
                Resource: !GetAtt Table.StreamArn
              - Effect: Allow
                Action: dynamodb:ListStreams
                Resource: "*" # It takes no other.
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt RunQueue.Arn, !GetAtt SubscriberQueue.Arn]
              - Effect: Allow
                Action: ["s3:ListBucket", "s3:PutObject"]
                Resource: [!GetAtt FailureBucket.Arn, !Sub "${FailureBucket.Arn}/*"]
                Condition:
                  StringEquals: {"s3:ResourceAccount": !Ref AWS::AccountId}

  # ---- Worker: claims a run and replays it.

  RunQueue:
    Type: AWS::SQS::Queue
    Properties:
      # The least that Lambda allows, since a dead worker's message is what brings the next. A duplicate fails the claim.
      VisibilityTimeout: !FindInMap [CruxSettings, Timeout, Seconds]
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt RunDeadLetters.Arn
        maxReceiveCount: 200 # In an outage a message is handed back about twice a minute.

  RunDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  WorkerFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Handler: handlers.worker.handler
      # Each deploy publishes a version, which is a build. A run that later code doesn't fit goes on with it.
      AutoPublishAlias: deployed
      AutoPublishAliasAllProperties: true
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}
        - !Ref AWS::NoValue
      Role: !GetAtt WorkerRole.Arn
      LoggingConfig:
        LogGroup: !Ref WorkerLogs
      Events:
        Runs:
          Type: SQS
          Properties:
            Queue: !GetAtt RunQueue.Arn
            ScalingConfig:
              MaximumConcurrency: !FindInMap [CruxSettings, MaximumConcurrency, Workers]
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]

  WorkerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns:
        - !Ref DataAccess
        - !Ref AppAccess
        - !Ref KeyAccess
        - !If [InVpc, !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole", !Ref AWS::NoValue]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt WorkerLogs.Arn
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: !GetAtt RunQueue.Arn
              # For the library's own workflows: changed limits, migration and erasure.
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/listing
              - Effect: Allow
                Action: dynamodb:Scan
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: ["sqs:ChangeMessageVisibility", "sqs:SendMessage"]
                Resource: !GetAtt RunQueue.Arn

  # The worker passes pinned runs on to their builds, and whatever answers their questions has those check the answers.
  # It is no part of the roles, since the worker's function refers to its own.
  BuildAccess:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: builds
      Roles: [!Ref ApiRole, !Ref IngestRole, !Ref SubscribersRole, !Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub ${WorkerFunction.Arn}:*

  # ---- Subscribers: a queue of their own, so that none of them can delay a workflow.

  SubscriberQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: !FindInMap [CruxSettings, Timeout, Seconds]
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt SubscriberDeadLetters.Arn
        maxReceiveCount: 8

  SubscriberDeadLetters:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SubscribersFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      LocalFailures: retry
    Properties:
      Handler: handlers.subscribers.handler
      # It sends a failed delivery to its own queue again, which for a long delay takes more than Lambda's 16 hops.
      RecursiveLoop: Allow
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}
        - !Ref AWS::NoValue
      Role: !GetAtt SubscribersRole.Arn
      LoggingConfig:
        LogGroup: !Ref SubscribersLogs
      Environment:
        Variables:
          CRUX_SUBSCRIBER_QUEUE_URL: !Ref SubscriberQueue
          CRUX_SUBSCRIBER_DEAD_LETTERS_URL: !Ref SubscriberDeadLetters
      Events:
        Deliveries:
          Type: SQS
          Properties:
            Queue: !GetAtt SubscriberQueue.Arn
            ScalingConfig:
              MaximumConcurrency: !FindInMap [CruxSettings, MaximumConcurrency, Subscribers]
            # One at a time, so that a slow subscriber holds up no other.
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]

  SubscribersLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SubscribersRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns:
        - !Ref DataAccess
        - !Ref AppAccess
        - !Ref KeyAccess
        - !If [InVpc, !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole", !Ref AWS::NoValue]
      Policies:
        - PolicyName: subscribers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt SubscribersLogs.Arn
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: !GetAtt SubscriberQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt RunQueue.Arn, !GetAtt SubscriberQueue.Arn, !GetAtt SubscriberDeadLetters.Arn]

  # ---- Sweeper: schedules, long timers, runs whose record or message was lost, and retention.

  # It hands batches to itself through these two. A later sweep makes up for one that expires.
  VisitQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 60
      MessageRetentionPeriod: 1800
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  RemovalQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 330
      MessageRetentionPeriod: 3600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SweeperFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Handler: handlers.sweeper.handler
      Timeout: 55
      Role: !GetAtt SweeperRole.Arn
      LoggingConfig:
        LogGroup: !Ref SweeperLogs
      Environment:
        Variables:
          CRUX_VISIT_QUEUE_URL: !Ref VisitQueue
          CRUX_REMOVAL_QUEUE_URL: !Ref RemovalQueue
          CRUX_INGEST_DEAD_LETTERS_URL: !Ref IngestDeadLetters
          CRUX_SUBSCRIBER_DEAD_LETTERS_URL: !Ref SubscriberDeadLetters
          CRUX_RETENTION_DAYS: !Ref RetentionDays
          CRUX_WORKER_FUNCTION: !Ref WorkerFunction
      Events:
        EveryMinute:
          Type: Schedule
          Properties:
            Schedule: cron(* * * * ? *)
        Visits:
          Type: SQS
          Properties:
            Queue: !GetAtt VisitQueue.Arn
            ScalingConfig:
              MaximumConcurrency: !FindInMap [CruxSettings, MaximumConcurrency, Visits]
            BatchSize: 1
        Removals:
          Type: SQS
          Properties:
            Queue: !GetAtt RemovalQueue.Arn
            Enabled: !If [HasRetention, true, false]
            ScalingConfig:
              MaximumConcurrency: !FindInMap [CruxSettings, MaximumConcurrency, Removals]
            BatchSize: 1

  SweeperLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays
      KmsKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  SweeperRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref SettlingAccess, !Ref AppAccess, !Ref KeyAccess]
      Policies:
        - PolicyName: sweeper
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["logs:CreateLogStream", "logs:PutLogEvents"]
                Resource: !GetAtt SweeperLogs.Arn
              - Effect: Allow
                Action: dynamodb:DeleteItem
                Resource: !GetAtt Table.Arn
              # For retention, and to give each run of a schedule its own copy of a large input.
              - Effect: Allow
                Action: ["s3:DeleteObject", "s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/values/*
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${Table.Arn}/index/*
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt RunQueue.Arn, !GetAtt VisitQueue.Arn]
              - Effect: Allow
                Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
                Resource: [!GetAtt VisitQueue.Arn, !GetAtt RemovalQueue.Arn]
              # It sends old dead letters anew, before SQS would drop them.
              - Effect: Allow
                Action:
                  - sqs:ChangeMessageVisibility
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                  - sqs:SendMessage
                Resource: [!GetAtt IngestDeadLetters.Arn, !GetAtt SubscriberDeadLetters.Arn]
              - !If
                - HasRetention
                - {Effect: Allow, Action: "sqs:SendMessage", Resource: !GetAtt RemovalQueue.Arn}
                - !Ref AWS::NoValue

  # ---- Alarms.

  SubscriberDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A subscriber gave up on an event. Run `crux dead-letters list`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt SubscriberDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  SubscriberQueueLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event has waited for its subscriber for more than an hour.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt SubscriberQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event from an AWS source was not stored. Run `crux dead-letters list`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt IngestDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Ingest failed, and may give up on a batch from a stream. Run `crux dead-letters list`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref IngestFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestStreamLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Ingest is more than five minutes behind one of your streams, whose records expire.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref IngestFunction}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 300000
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  IngestQueueLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message has been in the ingest queue for more than ten minutes.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt IngestQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 600 # One failed try hides a message for 360 s.
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  # The alarms on errors come at once, and end with the errors. This one comes within a day or two, and stays.
  FailedBatchesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A batch from a stream was given up on. Run `crux dead-letters redrive stream --all`.
      Namespace: AWS/S3
      MetricName: NumberOfObjects
      Dimensions: [{Name: BucketName, Value: !Ref FailureBucket}, {Name: StorageType, Value: AllStorageTypes}]
      Statistic: Maximum
      Period: 86400
      EvaluationPeriods: 2 # S3 reports once a day, and late.
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  RelayErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay keeps failing, and may have given up on a batch. Run `crux doctor`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref RelayFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2 # A batch that times out fails only four or five times in a period.
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  SweeperErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The sweeper keeps failing, so long timers are late and no run can be reported overdue. Run `crux doctor`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SweeperFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  StreamLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay is more than a minute behind the table, so runs start and wake late.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref RelayFunction}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 60000
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  OverdueRunsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Runs are not reaching a worker. Run `crux doctor`.
      Namespace: crux-cloud
      MetricName: RunsOverdue
      Dimensions: [{Name: service, Value: !Ref "AWS::StackName"}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  FailedRunsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A run failed. Run `crux runs list --status failed`.
      Namespace: crux-cloud
      MetricName: RunsFailed
      Dimensions: [{Name: service, Value: !Ref "AWS::StackName"}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  FailedSchedulesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A schedule's workflow is gone, or no longer takes its input. Run `crux schedules list --failing`.
      Namespace: crux-cloud
      MetricName: SchedulesFailed
      Dimensions: [{Name: service, Value: !Ref "AWS::StackName"}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

Outputs:
  StackVersion:
    Description: What `crux doctor` compares with the version that the library needs
    Value: "3"
  WaitingRequests:
    Description: Of followers and callers, for `crux doctor`
    Value: !Sub
      - ${Followers},${Callers}
      - Followers: !FindInMap [CruxSettings, WaitingRequests, Followers]
        Callers: !FindInMap [CruxSettings, WaitingRequests, Callers]
  MaximumConcurrency:
    Description: Of workers, subscribers, the ingest queue and visits, for `crux doctor`
    Value: !Sub
      - ${Workers},${Subscribers},${Ingest},${Visits}
      - Workers: !FindInMap [CruxSettings, MaximumConcurrency, Workers]
        Subscribers: !FindInMap [CruxSettings, MaximumConcurrency, Subscribers]
        Ingest: !FindInMap [CruxSettings, MaximumConcurrency, Ingest]
        Visits: !FindInMap [CruxSettings, MaximumConcurrency, Visits]
  KmsKeyArn:
    Condition: HasKmsKey
    Value: !Ref KmsKeyArn
  TableName:
    Value: !Ref Table
  BucketName:
    Value: !Ref Bucket
  ApiUrl:
    Value: !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  EmitterPolicyArn:
    Description: Attach it to a role to let that role emit over HTTPS
    Value: !Ref EmitterPolicy
  IngestFunctionArn:
    Value: !GetAtt IngestFunction.Arn
  IngestRoleName:
    Value: !Ref IngestRole
  IngestQueueArn:
    Value: !GetAtt IngestQueue.Arn
  IngestQueueUrl:
    Value: !Ref IngestQueue
  IngestDeadLettersUrl:
    Value: !Ref IngestDeadLetters
  IngestDeadLettersArn:
    Value: !GetAtt IngestDeadLetters.Arn
  FailureBucketName:
    Value: !Ref FailureBucket
  IndexWriteUnits:
    Value: !Ref WarmIndexWriteUnits
  RunQueueUrl:
    Value: !Ref RunQueue
  RunQueueArn:
    Value: !GetAtt RunQueue.Arn
  SubscriberQueueUrl:
    Value: !Ref SubscriberQueue
  SubscriberDeadLettersUrl:
    Value: !Ref SubscriberDeadLetters
  ApiFunctionName:
    Value: !Ref ApiFunction
  RelayFunctionName:
    Value: !Ref RelayFunction
  SubscribersFunctionName:
    Value: !Ref SubscribersFunction
  SweeperFunctionName:
    Value: !Ref SweeperFunction
  WorkerFunctionName:
    Value: !Ref WorkerFunction

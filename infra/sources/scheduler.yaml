AWSTemplateFormatVersion: "2010-09-09"
Description: Emit an event in a crux-cloud app on a schedule

Parameters:
  # Outputs of the app's stack.
  IngestFunctionArn:
    Type: String
  IngestDeadLettersArn:
    Type: String

  EventName:
    Type: String
    AllowedPattern: '[\w-]+(\.[\w-]+)*'
    Description: The event to emit, such as report.due
  Expression:
    Type: String
    Default: rate(1 hour)
    Description: When to emit it

Resources:
  Schedule:
    Type: AWS::Scheduler::Schedule
    Properties:
      ScheduleExpression: !Ref Expression
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !Ref IngestFunctionArn
        RoleArn: !GetAtt Role.Arn
        # The key is the same for each attempt at one tick, which the execution id isn't.
        Input: !Sub >-
          {"name": "${EventName}",
          "payload": {"time": "<aws.scheduler.scheduled-time>"},
          "idempotency_key": "<aws.scheduler.schedule-arn> <aws.scheduler.scheduled-time>"}
        DeadLetterConfig:
          Arn: !Ref IngestDeadLettersArn

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: scheduler.amazonaws.com}
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
                # Scheduler presents the group here, not the schedule.
                aws:SourceArn: !Sub arn:${AWS::Partition}:scheduler:${AWS::Region}:${AWS::AccountId}:schedule-group/default
      Policies:
        - PolicyName: emit
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Ref IngestFunctionArn
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !Ref IngestDeadLettersArn
              # That queue may be under the app's KmsKeyArn.
              - Effect: Allow
                Action: ["kms:Decrypt", "kms:GenerateDataKey"]
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                Condition:
                  StringLike:
                    kms:ViaService: sqs.*
                    kms:EncryptionContext:aws:sqs:arn: !Ref IngestDeadLettersArn

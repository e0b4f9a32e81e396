AWSTemplateFormatVersion: "2010-09-09"
Description: Send an EventBridge bus's events to a crux-cloud app

Parameters:
  # Outputs of the app's stack.
  IngestFunctionArn:
    Type: String
  KmsKeyArn:
    Type: String
    Default: ""

  EventBusName:
    Type: String
    Default: default
    Description: The bus to listen on
  Source:
    Type: String
    Description: The source of the events to take, such as aws.s3
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic for the alarm to notify

Conditions:
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]

Resources:
  Rule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBusName
      EventPattern:
        source: [!Ref Source]
      Targets:
        - Id: ingest
          Arn: !Ref IngestFunctionArn
          DeadLetterConfig:
            Arn: !GetAtt Undelivered.Arn

  Permission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref IngestFunctionArn
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Rule.Arn

  # What EventBridge couldn't hand to Lambda. It isn't the stack's own dead-letter queue, because a queue has one
  # policy, and each source's template would overwrite the last one's.
  Undelivered:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: !If [HasKmsKey, !Ref AWS::NoValue, true]
      KmsMasterKeyId: !If [HasKmsKey, !Ref KmsKeyArn, !Ref AWS::NoValue]

  UndeliveredPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Undelivered]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Undelivered.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !GetAtt Rule.Arn}

  UndeliveredAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event never reached ingest. Send the bodies in UndeliveredUrl to the app's IngestQueueUrl.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt Undelivered.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

Outputs:
  UndeliveredUrl:
    Value: !Ref Undelivered

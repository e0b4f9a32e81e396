AWSTemplateFormatVersion: "2010-09-09"
Description: Send a standard SNS topic's messages to a crux-cloud app

Parameters:
  # Outputs of the app's stack.
  IngestFunctionArn:
    Type: String
  KmsKeyArn:
    Type: String
    Default: ""

  TopicArn:
    Type: String
    Description: A standard topic. Subscribe a FIFO queue to a FIFO topic, and connect that with sqs.yaml.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic for the alarm to notify

Conditions:
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]

Resources:
  Subscription:
    Type: AWS::SNS::Subscription
    DependsOn: [Permission, UndeliveredPolicy]
    Properties:
      TopicArn: !Ref TopicArn
      Protocol: lambda
      Endpoint: !Ref IngestFunctionArn
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt Undelivered.Arn

  Permission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref IngestFunctionArn
      Principal: sns.amazonaws.com
      SourceArn: !Ref TopicArn

  # What SNS couldn't hand to Lambda. It isn't the stack's own dead-letter queue, because a queue has one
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
            Principal: {Service: sns.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Undelivered.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !Ref TopicArn}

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

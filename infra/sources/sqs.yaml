AWSTemplateFormatVersion: "2010-09-09"
Description: Send an SQS queue's messages to a crux-cloud app

Parameters:
  # Outputs of the app's stack.
  IngestFunctionArn:
    Type: String
  IngestRoleName:
    Type: String

  QueueArn:
    Type: String
    Description: >-
      A standard or FIFO queue. Give it a visibility timeout of 360 seconds, six times the function's timeout, and
      a dead-letter queue of its own, without which a bad message is retried until it expires.

Resources:
  Access:
    Type: AWS::IAM::RolePolicy
    Properties:
      RoleName: !Ref IngestRoleName
      PolicyName: !Ref AWS::StackName
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
            Resource: !Ref QueueArn

  Mapping:
    Type: AWS::Lambda::EventSourceMapping
    DependsOn: Access
    Properties:
      EventSourceArn: !Ref QueueArn
      FunctionName: !Ref IngestFunctionArn
      BatchSize: 10
      # It comes on top of the caps of the stack's own queues. `crux doctor` compares their sum with the quota.
      ScalingConfig: {MaximumConcurrency: 50}
      # Without it, Lambda deletes the messages that the function reports as failed.
      FunctionResponseTypes: [ReportBatchItemFailures]

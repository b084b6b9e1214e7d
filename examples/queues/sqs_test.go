package queues_test

import (
	"context"
	"errors"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/retrypipe/retrypipe/clockutil"
	"github.com/retrypipe/retrypipe/pipeline"
	"github.com/retrypipe/retrypipe/stage"
	"github.com/retrypipe/retrypipe/strategy"
)

func Messages(client *sqs.Client, url string) pipeline.Queue[types.Message] {
	hideFor := func(seconds int32) func(context.Context, []types.Message) error {
		return func(ctx context.Context, messages []types.Message) error {
			in := &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &url}
			for i, m := range messages {
				in.Entries = append(in.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
					Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds,
				})
			}
			out, err := client.ChangeMessageVisibilityBatch(ctx, in)
			if err != nil {
				return err
			}
			return batchError(len(messages), out.Failed)
		}
	}
	return pipeline.Queue[types.Message]{
		Receive: func(ctx context.Context, n int) ([]types.Message, error) {
			out, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
				QueueUrl: &url, MaxNumberOfMessages: int32(n), VisibilityTimeout: 30, WaitTimeSeconds: 20,
			})
			if err != nil {
				return nil, err
			}
			return out.Messages, nil
		},
		Done: func(ctx context.Context, messages []types.Message) error {
			in := &sqs.DeleteMessageBatchInput{QueueUrl: &url}
			for i, m := range messages {
				in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
			}
			out, err := client.DeleteMessageBatch(ctx, in)
			if err != nil {
				return err
			}
			return batchError(len(messages), out.Failed)
		},
		Return: hideFor(0), Extend: hideFor(30), Lease: 30 * time.Second, MaxBatch: 10,
	}
}

func batchError(n int, failed []types.BatchResultErrorEntry) error {
	errs := make([]error, n)
	for _, f := range failed {
		i, _ := strconv.Atoi(*f.Id)
		if errs[i] = errors.New(*f.Code); f.SenderFault {
			errs[i] = strategy.Permanent(errs[i])
		}
	}
	return &stage.BatchError{Errs: errs}
}

// newClient returns a client that can reach only the stand-in.
func newClient(endpoint string, transport aws.HTTPClient) *sqs.Client {
	return sqs.New(sqs.Options{
		Region: "local", BaseEndpoint: &endpoint, HTTPClient: transport,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
		}),
	})
}

// consumer stores the messages of a stand-in.
type consumer struct {
	client *sqs.Client
	queue  *standIn

	mu     sync.Mutex
	stored []string
}

// newConsumer has no network between it and its queue, so it can run in virtual time.
func newConsumer(messages int) *consumer {
	queue := newStandIn(messages)
	return &consumer{client: newClient("http://127.0.0.1", queue), queue: queue}
}

func (c *consumer) run(ctx context.Context, takes time.Duration, config stage.Config[types.Message]) error {
	store := stage.Retry(func(ctx context.Context, m types.Message) (struct{}, error) {
		err := clockutil.Sleep(ctx, nil, takes)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.stored = append(c.stored, *m.Body)
		}
		return struct{}{}, err
	}, config)
	return pipeline.Then(pipeline.Receive(Messages(c.client, "queue")), store).Until(c.queue.emptied).Drain(ctx)
}

func (c *consumer) wantEachOnce(t *testing.T) {
	t.Helper()
	require.ElementsMatch(t, c.queue.bodies, c.stored)
	require.Empty(t, c.queue.refusals)
}

func TestSQSOverHTTP(t *testing.T) {
	t.Parallel()
	c := &consumer{queue: newStandIn(300)}
	server := httptest.NewServer(c.queue)
	defer server.Close()
	c.client = newClient(server.URL, server.Client())
	require.NoError(t, c.run(t.Context(), time.Millisecond, stage.Config[types.Message]{Workers: 16}))
	c.wantEachOnce(t)
}

func TestSQSMessagesThatWaitLongerThanTheVisibilityTimeoutAreStoredOnce(t *testing.T) {
	for _, config := range []stage.Config[types.Message]{{}, {Key: func(types.Message) string { return "all in a line" }}} {
		synctest.Test(t, func(t *testing.T) {
			c := newConsumer(100)
			require.NoError(t, c.run(t.Context(), time.Second, config))
			c.wantEachOnce(t)
		})
	}
}

func TestSQSFailsSomeEntriesAndThenEverythingForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := newConsumer(200), time.Now()
		c.queue.failsEntries = true
		c.queue.isDown = func() bool { return time.Since(began)/(5*time.Second) == 9 }
		require.NoError(t, c.run(t.Context(), 35*time.Second, stage.Config[types.Message]{Workers: 50}))
		c.wantEachOnce(t)
	})
}

func TestSQSGetsBackWhatAStopCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := newConsumer(20), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		config := stage.Config[types.Message]{Workers: 15}
		require.ErrorIs(t, c.run(ctx, time.Second, config), context.DeadlineExceeded)
		require.NoError(t, c.run(t.Context(), time.Second, config))
		c.wantEachOnce(t)
		require.Less(t, time.Since(began), 6*time.Second, "no message stayed hidden, and no long poll held up the end")
	})
}

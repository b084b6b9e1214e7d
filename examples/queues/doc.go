// Package queues shows pipeline.Receive with two real clients: a table of jobs in
// PostgreSQL, in jobs_test.go, and Amazon SQS, in sqs_test.go. Copy the function at the
// top of either file. The tests below it run it through restarts, kills and outages.
package queues

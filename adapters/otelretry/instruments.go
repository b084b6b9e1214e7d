package otelretry

import (
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	nameKey      = attribute.Key("retrypipe.stage.name")
	outcomeKey   = attribute.Key("retrypipe.outcome")
	stateKey     = attribute.Key("retrypipe.item.state")
	attemptKey   = attribute.Key("retrypipe.attempt.number")
	delayKey     = attribute.Key("retrypipe.retry.delay")
	errorTypeKey = attribute.Key("error.type")
)

// The current counts are UpDownCounters and not gauges, so that they add up when a view drops an attribute.
type instruments struct {
	attempts, retries, outcomes          metric.Int64ObservableCounter
	items, held, full, workers, breakers metric.Int64ObservableUpDownCounter
	heldAge                              metric.Float64ObservableGauge
	duration, delay                      metric.Float64Histogram
	batchSize                            metric.Int64Histogram
}

func (i *instruments) create(m metric.Meter, collect metric.Callback) error {
	var errs [12]error
	unit, about, buckets := metric.WithUnit, metric.WithDescription, metric.WithExplicitBucketBoundaries
	i.attempts, errs[0] = m.Int64ObservableCounter("retrypipe.attempts", unit("{attempt}"),
		about("Attempts, one for each item of a batch."))
	i.retries, errs[1] = m.Int64ObservableCounter("retrypipe.retries", unit("{retry}"),
		about("Retries granted."))
	i.outcomes, errs[2] = m.Int64ObservableCounter("retrypipe.outcomes", unit("{item}"),
		about("Items that have ended, by outcome."))
	i.items, errs[3] = m.Int64ObservableUpDownCounter("retrypipe.item.count", unit("{item}"),
		about("Pending items, by state."))
	i.full, errs[4] = m.Int64ObservableUpDownCounter("retrypipe.stage.full", unit("{stage}"),
		about("Stages that have MaxPending items, and so take no more."))
	i.duration, errs[5] = m.Float64Histogram("retrypipe.call.duration", unit("s"),
		about("Duration of one call, for an item or a batch."),
		buckets(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
	i.delay, errs[6] = m.Float64Histogram("retrypipe.retry.delay", unit("s"),
		about("Wait chosen before a retry."),
		buckets(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
	i.batchSize, errs[7] = m.Int64Histogram("retrypipe.batch.size", unit("{item}"),
		about("Items in one batch call."),
		buckets(1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000))
	i.workers, errs[8] = m.Int64ObservableUpDownCounter("retrypipe.worker.limit", unit("{call}"),
		about("Calls that may run at once."))
	i.breakers, errs[9] = m.Int64ObservableUpDownCounter("retrypipe.breaker.open", unit("{breaker}"),
		about("Breakers that are open."))
	i.held, errs[10] = m.Int64ObservableUpDownCounter("retrypipe.held.count", unit("{item}"),
		about("Items that a breaker holds."))
	i.heldAge, errs[11] = m.Float64ObservableGauge("retrypipe.held.age", unit("s"),
		about("Longest time for which a breaker has held one of those items."))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	_, err := m.RegisterCallback(collect, i.attempts, i.retries, i.outcomes, i.items, i.full, i.workers, i.breakers, i.held, i.heldAge)
	return err
}

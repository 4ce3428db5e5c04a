package client

import (
	"context"
	"errors"
)

// Permanent marks a handler's error as one that trying again will not cure. The event is
// then set aside: it is listed, and delivered again only by [Client.RetrySetAside] or
// `sinkworker loaders retry`. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func isPermanent(err error) bool { return errors.As(err, new(permanentError)) }

type deliveriesKey struct{}

// Deliveries returns how often the event that a [Handler] has been given was delivered,
// this time included. With any other context it returns 0.
func Deliveries(ctx context.Context) int {
	deliveries, _ := ctx.Value(deliveriesKey{}).(int)
	return deliveries
}

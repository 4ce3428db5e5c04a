// Package rig holds what the fault run and the benchmark both need around a
// worker: its command line, its storage, and a view of its streams.
package rig

import (
	"context"
	"fmt"
	"slices"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

// Build builds the worker and the broker, so that no later step is charged for it.
func Build() error {
	if _, err := testbed.BrokerBinary(); err != nil {
		return err
	}
	_, err := testbed.WorkerBinary()
	return err
}

// Sinkworker returns a subcommand that uses the broker at natsURL and no other,
// and serves no HTTP unless env says so.
func Sinkworker(subcommand, natsURL string, env ...string) (testbed.Command, error) {
	binary, err := testbed.WorkerBinary()
	base := []string{
		"NATS_URL=" + natsURL,
		"NATS_EMBEDDED_ADDR=off",
		"SINK_HTTP_ADDR=off",
		"AWS_EC2_METADATA_DISABLED=true",
	}
	return testbed.Command{Path: binary, Args: []string{subcommand}, Env: slices.Concat(base, env)}, err
}

// Init creates the JetStream assets, with a replica on each of the broker's nodes.
func Init(ctx context.Context, broker *testbed.Broker, env ...string) error {
	command, err := Sinkworker("init", broker.URL(), env...)
	if err != nil {
		return err
	}
	command.Env = append(command.Env, fmt.Sprint("NATS_REPLICAS=", len(broker.Nodes)))
	process, err := testbed.Start(command)
	if err != nil {
		return err
	}
	defer process.Kill()
	if err := process.Wait(ctx); err != nil {
		return fmt.Errorf("init: %w\n%s", err, process.Log())
	}
	return nil
}

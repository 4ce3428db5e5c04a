package testbed

import (
	"context"
	"fmt"
	"slices"
)

// StartSinkworker starts the program at c.Path or, without one, that of the current
// source. Unless c.Env says otherwise it starts no broker and listens nowhere.
func StartSinkworker(c Command) (*Process, error) {
	if c.Path == "" {
		binary, err := WorkerBinary()
		if err != nil {
			return nil, err
		}
		c.Path = binary
	}
	c.Env = slices.Concat([]string{"NATS_EMBEDDED_ADDR=off", "SINK_HTTP_ADDR=off", "AWS_EC2_METADATA_DISABLED=true"}, c.Env)
	return Start(c)
}

// Init runs `sinkworker init`, which creates the streams.
func (b *Broker) Init(ctx context.Context, env ...string) error { return b.InitWith(ctx, "", env...) }

// InitWith is Init by the program at a path.
func (b *Broker) InitWith(ctx context.Context, program string, env ...string) error {
	process, err := StartSinkworker(Command{Path: program, Args: []string{"init"}, Env: slices.Concat(b.Env(WorkerUser), env)})
	if err != nil {
		return err
	}
	defer process.Kill()
	if err := process.Wait(ctx); err != nil {
		return fmt.Errorf("init: %w\n%s", err, process.Log())
	}
	return nil
}

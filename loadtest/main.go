// Loadtest breaks workers and times them: real ones on loopback, and simulated ones.
//
//	go run ./loadtest sim
//	go run ./loadtest chaos
//	go run ./loadtest bench
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	root := &cobra.Command{
		Use:               "loadtest",
		Short:             "Break and time workers",
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(simCommand(), chaosCommand(), benchCommand())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

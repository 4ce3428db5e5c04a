package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// dimensionFlag takes one part of a partition's identity. It leaves a customer ID its
// hyphens, since only the source tells whether they count.
type dimensionFlag struct {
	dimension partition.Dimension
	value     *string
}

func (f dimensionFlag) String() string { return *f.value }

func (f dimensionFlag) Type() string {
	return partition.Parts{"NAME", "ID", "NAME", "DATE", "INSTANT"}[f.dimension]
}

func (f dimensionFlag) Set(given string) (err error) {
	*f.value = given
	switch {
	case f.dimension == partition.CustomerID:
		return f.dimension.Validate(partition.BareCustomerID(given))
	case f.dimension != partition.Run:
		return f.dimension.Validate(given)
	case given != partition.LatestRun:
		*f.value, err = intake.AsRunID(given)
	}
	return err
}

// durationFlag takes a length of time that is not negative.
type durationFlag time.Duration

func (f *durationFlag) String() string { return time.Duration(*f).String() }

func (f *durationFlag) Type() string { return "DURATION" }

func (f *durationFlag) Set(value string) error {
	if days, ok := strings.CutSuffix(value, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			value = fmt.Sprint(24*n, "h")
		}
	}
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return errors.New("give a length of time with a unit, such as 30s, 15m, 48h or 7d")
	}
	*f = durationFlag(d)
	return nil
}

func addDurationFlag(cmd *cobra.Command, d *time.Duration, name string, value time.Duration, usage string) {
	*d = value
	cmd.Flags().Var((*durationFlag)(d), name, usage)
}

// exactlyOne accepts one argument, and says what it is.
func exactlyOne(argument string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one %s", cmd.Name(), argument)
		}
		return nil
	}
}

func addJSONFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON, one object a line")
}

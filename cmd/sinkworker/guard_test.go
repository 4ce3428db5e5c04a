package main

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, below := range cmd.Commands() {
		eachCommand(below, visit)
	}
}

// tryCommandLine returns why a command line is refused. The command itself does nothing.
func tryCommandLine(args ...string) error {
	root := new(app).rootCommand()
	eachCommand(root, func(cmd *cobra.Command) { cmd.RunE = func(*cobra.Command, []string) error { return nil } })
	root.SetArgs(args)
	root.SetOut(io.Discard)
	root.SetErr(io.Discard)
	return root.Execute()
}

func wantRefusal(t *testing.T, want string, args ...string) {
	t.Helper()
	if err := tryCommandLine(args...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q gives %v; want %s", args, err, want)
	}
}

func TestAnUnsetVariableIsRefusedAsAnyFlagsValue(t *testing.T) {
	eachCommand(new(app).rootCommand(), func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			words := strings.Fields(cmd.CommandPath())[1:]
			wantRefusal(t, "it is empty", append(words, "--"+flag.Name+"=")...)
			wantRefusal(t, "it is empty", append(words, "--"+flag.Name+"= ")...)
		})
	})
	wantRefusal(t, "the value is missing", "publish", "--query-hash", "--no-wait")
	wantRefusal(t, "the value is missing", "delete", "--customer-id", "--reason=erasure")
}

func TestAnUnsetVariableNeverWidensWhatIsDropped(t *testing.T) {
	wantRefusal(t, "argument 1 is empty", "discard", "", "--yes")
	wantRefusal(t, "argument 2 is empty", "loaders", "rm", "warehouse", "", "--set-aside")
	wantRefusal(t, "argument 1 is empty", "announce", " ")
	wantRefusal(t, "argument 1 is empty", "")
	wantRefusal(t, "if you mean all of shop,", "discard", "shop/", "--yes")
	wantRefusal(t, "ends with /", "delete", "shop/customer_id=1/", "--reason", "erasure", "--yes")
	wantRefusal(t, "ends with /", "prune", "shop/", "--keep", "1", "--yes")
	wantRefusal(t, "ends with /", "loaders", "rm", "warehouse", "shop/", "--set-aside")
	for _, prefix := range []string{"/", ".", "./", "..", "*", "/shop", "shop//", "shop/customer_id=", "shop/customer_id=/query_name=q"} {
		if sel, err := new(app).selected(selection{}, []string{prefix}); err == nil {
			t.Errorf("%q selects %v", prefix, sel)
		}
	}
}

func TestNoFlagLetsASecondValueReplaceTheFirst(t *testing.T) {
	eachCommand(new(app).rootCommand(), func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if cmd.Name() == "ui" && flag.Name == "url" {
				return
			}
			_ = flag.Value.Set("1") // It counts as given even if this flag takes no such value.
			if err := flag.Value.Set("0"); err == nil || !strings.Contains(err.Error(), "given already") {
				t.Errorf("%s --%s gives %v", cmd.CommandPath(), flag.Name, err)
			}
		})
	})
	wantRefusal(t, `it was given already, as "1"`, "verify", "--customer-id", "1", "--customer-id", "2")
}

func TestWhatLeavesNoDoubtIsAccepted(t *testing.T) {
	for _, line := range []string{
		"ls --customer-id 1 --customer-id 1 --long -l",
		"ls shop/",
		"ui --url http://a.example --url http://b.example",
		"discard shop/customer_id=1/query_name=q/logical_date=2024-06-01/run_id=2024-06-02T04:05:06.789Z/",
		"publish - --query-signature --daily",
	} {
		if err := tryCommandLine(strings.Fields(line)...); err != nil {
			t.Errorf("%s gives %v", line, err)
		}
	}
	if err := tryCommandLine(cobra.ShellCompNoDescRequestCmd, "dlq", ""); err != nil {
		t.Errorf("completing an empty word gives %v", err)
	}
}

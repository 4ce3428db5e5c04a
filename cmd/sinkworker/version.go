package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  sinkworker version",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			a.started = true
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.out.result(asJSON, v, fmt.Sprintf("sinkworker version %s %s %s", v.Version, v.Go, v.Platform))
		},
	}
	addJSONFlag(cmd, &asJSON)
	return cmd
}

// releaseVersion is set by the linker; see .goreleaser.yaml.
var releaseVersion string

// version is the release's or else the module's, as the Go toolchain recorded it.
func version() string {
	if releaseVersion != "" {
		return releaseVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

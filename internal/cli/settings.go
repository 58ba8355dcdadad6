package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/viper"
)

// settings are the flags that HELMFLOW_* variables and the settings file may
// also give. None of them says what to deploy or permits a deletion.
var settings = []string{
	"allowed-namespaces", "bundle-ttl", "cache-dir", "cluster", "concurrency", "debug", "environment", "helm-version", "identity",
	"lease-duration", "listen", "log-format", "log-level", "on-interrupt", "profile", "state-dir", "ui-port", "ui-url", "worker-key",
	"worker-timeout",
}

// applySettings fills the command's unset flags from the environment, and then from the settings file.
func (a *app) applySettings(cmd *cobra.Command) error {
	v := viper.New()
	v.SetEnvPrefix("HELMFLOW")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	path, err := readSettingsFile(v, cmp.Or(a.config, os.Getenv("HELMFLOW_CONFIG")))
	if err != nil {
		return err
	}
	for _, key := range v.AllKeys() {
		if !slices.Contains(settings, key) {
			return fmt.Errorf("%s: unknown setting %q; the settings are %s", path, key, strings.Join(settings, ", "))
		}
	}
	for _, name := range settings {
		flag := cmd.Flags().Lookup(name)
		if flag == nil || flag.Changed || !v.IsSet(name) {
			continue
		}
		value := cmp.Or(v.GetString(name), strings.Join(v.GetStringSlice(name), ","))
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("the setting %s (HELMFLOW_%s or %s): %w", name, strings.ToUpper(strings.ReplaceAll(name, "-", "_")), path, err)
		}
	}
	return nil
}

func readSettingsFile(v *viper.Viper, named string) (string, error) {
	path := named
	if dir, err := os.UserConfigDir(); named == "" && err == nil {
		path = filepath.Join(dir, "helmflow", "config.yaml")
	}
	if path == "" {
		return "the settings file", nil
	}
	v.SetConfigFile(path)
	v.SetConfigType("yaml")
	if err := v.ReadInConfig(); err != nil && (named != "" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return path, fmt.Errorf("%s: %w", path, err)
	}
	return path, nil
}

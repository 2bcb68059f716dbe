package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// A textFlag refuses to be blank, as from an unset shell variable, which would widen a filter.
type textFlag struct{ text *string }

func (f textFlag) Type() string { return "TEXT" }

func (f textFlag) String() string { return *f.text }

func (f textFlag) Set(text string) error {
	*f.text = text
	if strings.TrimSpace(text) == "" {
		return errors.New("it is blank")
	}
	return nil
}

const timeForms = "an age such as 90m or 7d, a UTC date such as 2026-09-24, or 2026-09-24T08:00:00Z"

type timeFlag struct{ at *time.Time }

func (f timeFlag) Type() string { return "TIME" }

func (f timeFlag) String() string { return stamp(*f.at) }

func (f timeFlag) Set(text string) error {
	text = strings.TrimSpace(text)
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			*f.at = at
			return nil
		}
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		*f.at = time.Now().UTC().AddDate(0, 0, -int(days))
		return nil
	}
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 {
		return errors.New("write " + timeForms)
	}
	*f.at = time.Now().Add(-age)
	return nil
}

// addActorFlags adds --who and --why to a command whose act is recorded.
func addActorFlags(cmd *cobra.Command, who, why *string) {
	cmd.Flags().Var(textFlag{why}, "why", "the reason, for the record")
	cmd.Flags().Var(textFlag{who}, "who", "who did it; else your user and host")
}

// who is the value of --who, else SEMEL_WHO, else the user and host.
func (a *app) who(flag string) string { return cmp.Or(flag, a.Who, userAtHost()) }

func userAtHost() string {
	// A container's user often has no name.
	name := fmt.Sprint("uid ", os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // The user alone will do.
	return name + prefixed("@", host)
}

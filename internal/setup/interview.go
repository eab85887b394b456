package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/config"
)

// Answers holds the questions that flags have answered. The rest are asked, or take their defaults.
type Answers struct {
	GitHubURL, APIURL          string
	Organisation, Name         string
	PublicApp                  bool
	PublicURL, Listen          string
	TLS, CertFile, KeyFile     string
	AcceptTerms                bool
	ACMEEmail, ACMEDirectory   string
	Repositories, Approval     string
	AllowImages, EgressCeiling string
	StateDir                   string
	Actions                    string
}

const (
	maxAppName    = 34
	defaultImages = "golang:*, node:*, python:*, rust:*"
)

var accountPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$`)

// question is one thing to settle. With no text it is never asked, and only its flag sets it.
type question struct {
	flag, given    string
	text, fallback string
	// optional lets the answer be empty, and take is then not called.
	optional bool
	take     func(string) error
}

// settle takes each answer from its flag, or else from the terminal, or else from its fallback.
func (s *session) settle(ctx context.Context, questions ...question) error {
	for _, q := range questions {
		given := strings.TrimSpace(q.given)
		if given != "" || !s.Ask || q.text == "" {
			if err := q.try(cmp.Or(given, q.fallback)); err != nil {
				return fmt.Errorf("--%s: %w", q.flag, err)
			}
			continue
		}
		for {
			answer, err := s.prompt(ctx, q.text, q.fallback)
			if err != nil {
				return err
			}
			if err = q.try(answer); err == nil {
				break
			}
			s.say("  %v", err)
		}
	}
	return nil
}

func (q question) try(answer string) error {
	switch err := checkText(answer); {
	case err != nil || (answer == "" && q.optional):
		return err
	case answer == "":
		return errors.New("this is needed, and has no default")
	default:
		return q.take(answer)
	}
}

func (d *draft) takeText(key string) func(string) error {
	return func(s string) error { return d.set(setting{key: key, value: quoted(s)}) }
}

// takePath makes a path absolute, since the configuration would start it from its own folder.
func (d *draft) takePath(key string) func(string) error {
	return func(s string) (err error) {
		if !strings.HasPrefix(s, "~") {
			s, err = filepath.Abs(s)
		}
		if err := cmp.Or(err, checkText(s)); err != nil {
			return err
		}
		return d.takeText(key)(s)
	}
}

func (d *draft) takeList(key, comment string) func(string) error {
	return func(s string) error {
		items := strings.FieldsFunc(s, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if s == "none" {
			items = nil
		}
		return d.set(setting{key, quotedList(items), comment})
	}
}

// interview fills in all of the draft that does not come from GitHub. What the file has already is the default.
func (s *session) interview(ctx context.Context, d *draft) error {
	for _, part := range []func(context.Context, *draft) error{s.askWhere, s.askTLS, s.askApp, s.askPolicy, s.askPool} {
		if err := part(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) askWhere(ctx context.Context, d *draft) error {
	return s.settle(ctx, question{
		flag: "github-url", given: s.GitHubURL, text: "Your GitHub (github.com, NAME.ghe.com or an Enterprise Server)", fallback: d.config.GitHub.URL,
		take: func(answer string) error {
			u, err := parseAddress(answer)
			if err != nil || u.String() == d.config.GitHub.URL {
				return err
			}
			if u.Path != "" {
				return fmt.Errorf("write only %s://%s; the organisation is a question of its own", u.Scheme, u.Host)
			}
			// Another instance's API must not be sent this one's code.
			return d.set(setting{key: "github.url", value: quoted(u.String())}, setting{key: "github.api_url"})
		},
	}, question{
		flag: "api-url", given: s.APIURL, optional: true, take: d.takeText("github.api_url"),
	}, question{
		flag: "public-url", given: s.PublicURL, text: "The address at which GitHub reaches this host, such as https://ci.example.test", fallback: d.config.PublicURL,
		take: func(answer string) error {
			address, err := parsePublicURL(answer, d.config.GitHub)
			if err != nil {
				return err
			}
			return d.takeText("public_url")(address)
		},
	}, question{
		flag: "state-dir", given: s.StateDir, optional: true, take: d.takePath("state_dir"),
	})
}

func (s *session) askApp(ctx context.Context, d *draft) error {
	name := "Firebreak " + d.config.PublicHost()
	return s.settle(ctx, question{
		flag: "org", given: s.Organisation, text: "The organisation that will own the App (empty for your own account)", optional: true,
		take: func(answer string) error {
			if answer = strings.TrimPrefix(answer, "@"); !accountPattern.MatchString(answer) {
				return fmt.Errorf("%q is not an organisation; write its name as in its address, such as acme", answer)
			}
			s.Organisation = answer
			return nil
		},
	}, question{
		// GitHub's own page asks for the name again.
		flag: "name", given: s.Name, fallback: name[:min(len(name), maxAppName)],
		take: func(answer string) error {
			if s.Name = answer; utf8.RuneCountInString(answer) > maxAppName {
				return fmt.Errorf("GitHub allows an App's name %d characters", maxAppName)
			}
			return nil
		},
	})
}

func (s *session) askPolicy(ctx context.Context, d *draft) error {
	images, ceiling := defaultImages, "*"
	if d.config.Images.Allow != nil {
		images = ""
	}
	if d.config.Egress.Ceiling != nil {
		ceiling = ""
	}
	repositories := question{
		flag: "repositories", given: s.Repositories, text: "The repositories to serve, such as acme/app, acme/*", optional: true,
		fallback: strings.Join(d.config.Repositories, ", "), take: d.takeRepositories,
	}
	if repositories.fallback == "" {
		repositories.text += " (empty for all of the App's owner)"
	}
	return s.settle(ctx, repositories, question{
		flag: "approval", given: s.Approval, fallback: string(d.config.Approval), take: d.takeText("approval"),
		text: "Which pull requests from forks wait for a maintainer: first-time (a newcomer's), forks (all) or never",
	}, question{
		flag: "allow-images", given: s.AllowImages, fallback: images, optional: true,
		take: d.takeList("images.allow", "The images that a job file may name, besides the default one."),
	}, question{
		flag: "egress-ceiling", given: s.EgressCeiling, fallback: ceiling, optional: true,
		take: d.takeList("egress.ceiling", `The most that a job file may allow. "*" leaves it to each default branch.`),
	})
}

func (d *draft) takeRepositories(answer string) error {
	return d.takeList("repositories", "Only these are served, wherever the App is installed.")(answer)
}

// explain says what the settings that nobody was asked about mean.
func (s *session) explain(c *config.Config) {
	s.say("  repositories    %s", strings.Join(c.Repositories, ", "))
	s.say("  approval        %s", c.Approval)
	s.say("  images.allow    %s\n                  The images that a job file may name, besides the default one.", cmp.Or(strings.Join(c.Images.Allow, ", "), "none"))
	s.say("  egress.ceiling  %s\n                  The most that a job file may allow. A job reaches only the hosts that\n"+
		"                  its repository's default branch lists, and no private address.", c.Egress.Ceiling)
	s.explainPools(c)
	if c.Egress.Proxy != nil {
		s.say("  egress.proxy    %s", c.Egress.Proxy)
	}
	if len(c.Registries) > 0 {
		s.say("  registries      Where presets lead. One at a private address also needs egress.private.")
	}
	for _, kind := range clients.Kinds() {
		for _, address := range c.Registries[kind] {
			s.say("    %-12s  %s", kind, address)
		}
	}
}

package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const (
	maxServices = 16
	maxPorts    = 32
	maxCommand  = 16 * units.KiB
	maxWords    = 256
	maxRetries  = 10_000
	// These are for "health". Docker's own, which "options" keeps, would have a job wait 30 s for the first check.
	healthInterval = 2 * time.Second
	healthRetries  = 60

	byHand = `start this container with "docker run" in a step`
)

var (
	// servicePattern is what suits both a host and a container, whose name Docker wants longer than one letter.
	servicePattern = lazy.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{1,62}$`)
	portPattern    = lazy.MustCompile(`^(?:(\d+):)?(\d+)(?:/(tcp|udp))?$`)

	serviceHints = yamlfile.Hints{
		"volumes": "is not supported; " + byHand, "entrypoint": "is not supported; " + byHand,
		"credentials": "is from GitHub Actions; jobs have no secrets, so ask the operator to bind a credential to the registry",
		"environment": `is called "env"`, "healthcheck": `is called "health"`,
	}
	healthHints = yamlfile.Hints{"test": `is called "command"`, "cmd": `is called "command"`, "start-period": `is called "start_period"`}
)

// PullsImages reports whether n has the containers preset.
func (n Network) PullsImages() bool {
	return slices.ContainsFunc(n.Presets, func(want preset.Want) bool { return want.Kind == preset.Containers })
}

func readServices(v yamlfile.Value, m *matrix) (services []guest.Service) {
	if v.IsList() {
		v.Fail(`services have names; write each as "NAME: IMAGE", without a dash`)
		return nil
	}
	published := map[guest.Port]string{}
	for i, e := range v.Entries() {
		sameName := func(other string) bool { return strings.EqualFold(other, e.Name) }
		switch {
		case i == maxServices:
			e.Key.Fail(fmt.Sprintf("a job may have %d services; start the others in a step", maxServices))
			return services
		case !servicePattern().MatchString(e.Name):
			e.Key.Fail("a service's name is a letter and then 1 to 62 letters, digits, hyphens or underscores; rename it")
		case sameName("localhost") || sameName("firebreak") || slices.ContainsFunc(services, func(s guest.Service) bool { return sameName(s.Name) }):
			e.Key.Fail(fmt.Sprintf("%q is already a host's name in the VM; rename the service", e.Name))
		}
		services = append(services, readService(e, m, published))
	}
	return services
}

func readService(e yamlfile.Entry, m *matrix, published map[guest.Port]string) guest.Service {
	s, hasImage := guest.Service{Name: e.Name}, false
	image := func(v yamlfile.Value) { s.Image, hasImage = readServiceImage(v, m), true }
	if !e.Value.IsMap() && !e.Value.IsNull() {
		image(e.Value)
		return s
	}
	health := func(v yamlfile.Value, h guest.Health) {
		if s.Health != (guest.Health{}) && h != (guest.Health{}) {
			v.Fail(`"health" and "options" both set the health check; keep one of the two`)
		}
		s.Health = cmp.Or(h, s.Health)
	}
	known := e.Value.Fields(yamlfile.Fields{
		"image":   image,
		"env":     func(v yamlfile.Value) { s.Env = readEnv(v, m) },
		"ports":   func(v yamlfile.Value) { s.Ports = readPorts(v, e.Name, published) },
		"command": func(v yamlfile.Value) { s.Command = readCommand(v) },
		"health":  func(v yamlfile.Value) { health(v, readHealth(v)) },
		"options": func(v yamlfile.Value) {
			h, _ := yamlfile.Parse(v, parseOptions)
			health(v, h)
		},
	}, serviceHints)
	if known && !hasImage {
		e.Key.Fail(fmt.Sprintf(`service %q has no image; add "image: NAME" to it`, e.Name))
	}
	return s
}

// readServiceImage lets the matrix make the name empty, which leaves the service out of that cell.
func readServiceImage(v yamlfile.Value, m *matrix) string {
	image, ok := yamlfile.Parse(v, asTyped)
	if !ok || !m.checkTemplate(v, image, units.KiB) || m.broken {
		return ""
	}
	for _, c := range m.cells {
		name := c.fill(image)
		if name == images.Default || name == images.Actions {
			v.Fail(fmt.Sprintf("%s is an image for the job's VM; a service needs one from a registry, such as postgres:17", name))
			break
		} else if err := images.CheckName(name); err != nil && (name != "" || image == "") {
			v.Fail("image: " + err.Error())
			break
		}
	}
	return image
}

func readPorts(v yamlfile.Value, service string, published map[guest.Port]string) (ports []guest.Port) {
	for i, item := range v.List() {
		if i == maxPorts {
			item.Fail(fmt.Sprintf("a service may publish %d ports; reach the others by its name", maxPorts))
			break
		} else if item.IsMap() {
			item.Fail("a port is written 5432:5432, with no space after the colon")
			continue
		}
		port, ok := yamlfile.Parse(item, parsePort)
		if !ok {
			continue
		}
		inVM := guest.Port{VM: port.VM, UDP: port.UDP}
		if other, taken := published[inVM]; taken {
			item.Fail(fmt.Sprintf("service %q already has port %d of the VM; put another before the colon", other, port.VM))
		}
		published[inVM], ports = service, append(ports, port)
	}
	return ports
}

// parsePort gives a lone port its own number in the VM, where nothing else can have taken it.
func parsePort(s string) (guest.Port, error) {
	if m := portPattern().FindStringSubmatch(strings.ToLower(strings.TrimSpace(s))); m != nil {
		vm, vmErr := strconv.ParseUint(cmp.Or(m[1], m[2]), 10, 16)
		container, containerErr := strconv.ParseUint(m[2], 10, 16)
		if vmErr == nil && containerErr == nil && vm > 0 && container > 0 {
			return guest.Port{VM: uint16(vm), Container: uint16(container), UDP: m[3] == "udp"}, nil
		}
	}
	return guest.Port{}, fmt.Errorf("%.100q is not a port; write 5432, or 15432:5432 for another number in the VM, with /udp after it if need be", s)
}

func readCommand(v yamlfile.Value) (words []string) {
	if v.IsList() {
		for _, item := range v.List() {
			word, _ := yamlfile.Parse(item, parseLiteral)
			words = append(words, word)
		}
	} else if !v.IsNull() {
		words, _ = yamlfile.Parse(v, parseWords)
	}
	if len(words) > maxWords {
		v.Fail(fmt.Sprintf("a command may have %d words; put the rest into the image", maxWords))
	}
	if len(words) == 0 {
		return nil // as it is after it has been stored
	}
	return words
}

func parseLiteral(s string) (string, error) {
	switch {
	case units.Size(len(s)) > maxCommand:
		return "", fmt.Errorf("this may hold at most %s; shorten it", maxCommand)
	case strings.Contains(s, "${{"):
		return "", errors.New("expressions are replaced only in image and env; set a variable under the service's env")
	}
	return s, nil
}

// parseWords splits at spaces, heeding quotes as a shell does. Nothing is expanded.
func parseWords(s string) ([]string, error) {
	if _, err := parseLiteral(s); err != nil {
		return nil, err
	}
	words, err := shellquote.Split(s)
	if err != nil {
		return nil, errors.New("a quote is not closed, or a backslash ends the text; mend that")
	}
	return words, nil
}

func readHealth(v yamlfile.Value) guest.Health {
	h := guest.Health{Interval: healthInterval, Retries: healthRetries}
	command := func(v yamlfile.Value) { h.Command, _ = yamlfile.Parse(v, parseHealthCommand) }
	if !v.IsMap() {
		command(v)
		return h
	}
	interval := func(to *time.Duration) func(yamlfile.Value) {
		return func(v yamlfile.Value) { *to, _ = yamlfile.Parse(v, parseHealthTime) }
	}
	v.Fields(yamlfile.Fields{
		"command": command, "interval": interval(&h.Interval), "timeout": interval(&h.Timeout), "start_period": interval(&h.StartPeriod),
		"retries": func(v yamlfile.Value) { h.Retries = v.Int(1, maxRetries) },
	}, healthHints)
	return h
}

func parseHealthCommand(s string) (string, error) {
	if strings.TrimSpace(s) == "" {
		return "", errors.New("the command is empty; give one that passes once the service is ready, such as pg_isready")
	}
	return parseLiteral(s)
}

// parseHealthTime takes the 0s with which people spell out Docker's default.
func parseHealthTime(s string) (time.Duration, error) {
	if s == "0s" {
		return 0, nil
	}
	return units.ParseDuration(s)
}

// parseOptions reads the flags of "docker create" that GitHub's workflows give a health check with.
func parseOptions(s string) (h guest.Health, err error) {
	words, err := parseWords(s)
	for len(words) > 0 && err == nil {
		flag, value, joined := strings.Cut(words[0], "=")
		if words = words[1:]; !joined && len(words) > 0 {
			value, words = words[0], words[1:]
		}
		switch flag {
		case "--health-cmd":
			h.Command, err = parseHealthCommand(value)
		case "--health-interval":
			h.Interval, err = parseHealthTime(value)
		case "--health-timeout":
			h.Timeout, err = parseHealthTime(value)
		case "--health-start-period":
			h.StartPeriod, err = parseHealthTime(value)
		case "--health-retries":
			h.Retries, err = yamlfile.ParseInt(value, 1, maxRetries)
		default:
			if !strings.HasPrefix(flag, "-") {
				return h, fmt.Errorf("%.100q is not a flag; put a value that has spaces in quotes", flag)
			}
			return h, fmt.Errorf("%.100q is not supported, only --health-cmd, -interval, -timeout, -start-period and -retries are; remove it, or %s", flag, byHand)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", flag, err)
		}
	}
	return h, err
}

// fillServices takes their size from left.
func (c cell) fillServices(written []guest.Service, left *units.Size) (services []guest.Service) {
	for _, s := range written {
		s.Image, s.Env = c.fill(s.Image), c.fillEnv(s.Env, left)
		*left -= units.Size(itemSize*(1+len(s.Ports)) + len(s.Name) + len(s.Image) + len(s.Health.Command))
		for _, word := range s.Command {
			*left -= units.Size(itemSize + len(word))
		}
		if s.Image != "" {
			services = append(services, s)
		}
	}
	return services
}

// warnOfServices knows only of the default image that it has no Docker.
func (p *parser) warnOfServices(at yamlfile.Value, j Job) {
	if len(j.Work.Services) == 0 {
		return
	}
	if cmp.Or(j.Rights.Image, images.Default) == images.Default {
		p.warn(at, `services run in Docker, which the default image lacks; write "image: `+images.Actions+`"`)
	}
	if r := j.Rights; !r.PullsImages() && len(r.Egress)+len(r.Requests) == 0 {
		p.warn(at, `services are pulled from inside the VM, and this job may reach no container registry; add "- preset: containers" under egress.allow`)
	}
}

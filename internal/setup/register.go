package setup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/github"
)

// flowTime is how long GitHub gives the whole flow.
const flowTime = time.Hour

// registration is one run of the manifest flow.
type registration struct {
	*session
	folder *folder
	draft  *draft
	site   *site
	sent   map[string]bool
}

// retryable is a failure after which another code, or the same one, is worth waiting for.
type retryable struct{ error }

func (s *session) register(ctx context.Context, f *folder, d *draft) error {
	box, mux := &inbox{}, http.NewServeMux()
	mux.Handle("/webhook", box)
	r := &registration{s, f, d, newSite(mux), map[string]bool{}}
	probe, formURL := newProbe(mux), d.config.PublicURL+r.site.path()
	orgPools, repoPools := poolKinds(d.config)
	action, manifest, err := github.Manifest{
		Name: s.Name, Organisation: s.Organisation, Public: s.PublicApp, PublicURL: d.config.PublicURL, RedirectURL: formURL + "/done",
		OrgPools: orgPools, RepoPools: repoPools,
	}.Form(d.config.GitHub, r.site.state)
	if err != nil {
		return err
	}
	r.site.form = formPage(d.config, s.Name, action, manifest)
	stop, err := s.listen(ctx, d.config, mux)
	if err != nil {
		return err
	}
	defer stop()
	if err := r.invite(formURL, probe.try(ctx, d.config)); err != nil {
		return err
	}
	last, err := r.await(ctx)
	if r.site.close(last); err != nil {
		return err
	}
	if err := cmp.Or(d.config.CheckServe(), box.unlock(d.config)); err != nil {
		return err
	}
	return s.finish(ctx, d.config, box)
}

func (r *registration) invite(formURL string, unreached error) error {
	if c := r.draft.config; unreached == nil {
		r.say("%s reaches this process.", c.PublicURL)
	} else {
		r.say("Warning: from here, %s does not reach this process on %s: %v.\n"+
			"Many networks cannot reach their own public address, so GitHub may get through all the same.", c.PublicURL, c.Listen, unreached)
	}
	if r.FormFile != "" {
		f := &folder{dir: filepath.Dir(r.FormFile)}
		if err := f.write(r.site.form.html(), 0o600, func(temporary string) error { return os.Link(temporary, r.FormFile) }); err != nil {
			return fmt.Errorf("--form: %w; name a new file in a folder that you can write", err)
		}
		r.say("A copy of the form is in %s.", r.FormFile)
	}
	r.say("\nOpen this in a browser that is signed in to GitHub, on any machine:\n\n  %s\n\n"+
		"If it does not open, type \"form\" here. If the page that GitHub sends you back to\ndoes not open, paste its address here.", formURL)
	return nil
}

// await takes codes from the browser and the terminal until one settles the matter, and returns the page that says how.
func (r *registration) await(ctx context.Context) (page, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, flowTime, errors.New("the hour that GitHub allows is over"))
	defer cancel()
	for lines := r.lines(); ; {
		back := comeback{reply: make(chan page, 1)}
		select {
		case <-ctx.Done():
			err := fmt.Errorf("%w; nothing was saved, so if GitHub has created an App, delete it there", context.Cause(ctx))
			return failurePage(err), err
		case back = <-r.site.returns:
		case line, open := <-lines:
			if !open {
				lines = nil
			}
			if back.code = r.readLine(line); back.code == "" {
				continue
			}
		}
		result, err := r.redeem(ctx, back.code)
		if err != nil {
			result = failurePage(err)
		}
		if back.reply <- result; !errors.As(err, new(retryable)) {
			return result, err
		}
		r.say("Still waiting: %v.", err)
	}
}

// readLine acts on what was typed, and returns the code in it, if any. It never repeats the line.
func (r *registration) readLine(line string) string {
	if strings.EqualFold(strings.Trim(line, `"`), "form") {
		r.say("Paste all of this into the browser's address bar:\n\n%s\n", r.site.form.dataURL())
		return ""
	}
	code, err := r.site.codePasted(line)
	if err != nil && line != "" {
		r.say("Still waiting: %v.", err)
	}
	return code
}

func (r *registration) redeem(ctx context.Context, code string) (page, error) {
	if r.sent[code] {
		return page{}, retryable{errors.New("that code has been tried already; start again from the form")}
	}
	if err := r.folder.checkWritable(); err != nil {
		return page{}, retryable{fmt.Errorf("%w. The code has not been sent, so once that is mended, reload the page or paste it again", err)}
	}
	// A Ctrl-C must not come between GitHub's answer and the disk.
	app, err := github.Convert(context.WithoutCancel(ctx), r.draft.config.GitHub, r.draft.config.Egress.Uplink(), code)
	if errors.Is(err, github.ErrCodeUnsent) {
		return page{}, retryable{fmt.Errorf("%w; reload the page or paste it again", err)}
	}
	r.sent[code] = true
	const leftOver = "If GitHub has created the App, delete it there, or connect it by hand as docs/setup.md shows"
	switch {
	case errors.Is(err, github.ErrCodeUnknown) && r.Ask:
		return page{}, retryable{fmt.Errorf("%w; paste it again, or start again from the form", err)}
	case err != nil:
		return page{}, fmt.Errorf("%w; run setup again. %s", err, leftOver)
	}
	if err := r.keep(app); err != nil {
		return page{}, err
	}
	return page{Heading: app.Name + " is registered", Text: "The terminal says what comes next.", InstallURL: app.InstallURL(), status: http.StatusOK}, nil
}

// keep saves the App before it says anything, since a closed terminal would end the process.
func (r *registration) keep(app github.Credentials) error {
	d, owner := r.draft, strings.ToLower(app.Owner.Login)
	if len(d.config.Repositories) == 0 && accountPattern.MatchString(owner) {
		// Should this fail, the secrets are saved all the same, and CheckServe then names the key.
		_ = d.takeRepositories(owner + "/*")
	}
	s := secrets{app.ID, app.Key, cmp.Or(app.WebhookSecret, rand.Text()+rand.Text()), app.ClientID, app.ClientSecret}
	backup, err := r.folder.save(d, s)
	if err != nil {
		return r.folder.rescue(d, s, err)
	}
	r.say("\nRegistered %s, App %d. Wrote %s and %s, and %s with:", app.Name, app.ID, d.config.GitHub.PrivateKeyFile, d.config.GitHub.WebhookSecretFile, d.path)
	r.explain(d.config)
	if backup != "" {
		r.say("The old configuration is in %s.", backup)
	}
	if file := d.config.GitHub.ClientSecretFile; file == "" {
		r.say("Warning: GitHub gave the App no client id and secret, so nobody can sign in with GitHub yet; docs/access.md shows how to add them.")
	} else {
		r.say("People sign in with GitHub through the App, whose client secret is in %s. Name operators and auditors under `web`, as docs/access.md shows.", file)
	}
	if app.WebhookSecret == "" {
		r.say("Warning: GitHub gave the App no webhook secret. Copy the one in %s to the App's settings page.", d.config.GitHub.WebhookSecretFile)
	}
	for _, pattern := range d.config.Repositories {
		if own, _ := path.Match(path.Dir(pattern), owner); !own && !r.PublicApp {
			r.say("Warning: the App is private, so only %s can install it. To serve %s, make it public in its settings.", app.Owner.Login, pattern)
		}
	}
	return nil
}

# The pathways of an imaginary IT help desk. A step named `question/label` asks that question on another route.
version: 1
role: an agent at a company's IT help desk
note: The help-desk pathways are model-written and describe no real company.

pathways:
  sign-in:
    opening: I can't sign in to my work account.
    questions:
      message:
        ask: What does the sign-in page say?
        wrong password: That my password is incorrect.
        locked: That there have been too many attempts.
        expired: That my password is too old to use.
      tries:
        ask: Were all of today's sign-in attempts yours?
        all theirs: Yes, every one.
        unsure: I couldn't say for certain.
        not theirs: No, I had alerts while I was asleep.
      account:
        ask: What kind of account is it?
        employee: My ordinary staff one.
        contractor: The one my agency arranged for me.
        administrator: The one I manage the servers with.
      phone:
        ask: Do you have the phone that you registered with us?
        has it: It's here on my desk.
        left elsewhere: Not until I get home tonight.
        replaced: I traded it in last week.
      place:
        ask: Where are you working today?
        head office: In the main building.
        branch: At one of the regional offices.
        remote: From my flat.
    assessments:
      self-service: Send the link to the self-service reset.
      video: Check their identity by video and issue a temporary password.
      walk-up: Send them to the walk-up desk with photo ID.
      sponsor: Have their manager confirm the request first.
      security: Suspend the account and page the security team.
      unlock: Clear the failed attempts and have them try again.
    steps:
      message: {locked: tries/locked, else: tries}
      tries: {all theirs: account, unsure: account, not theirs: account/exposed}
      tries/locked: {all theirs: account/locked, else: account/exposed}
      account: {employee: phone, contractor: phone/contractor, administrator: place}
      account/locked: {employee: unlock, contractor: phone/locked, administrator: place}
      account/exposed: {employee: place/exposed, else: security}
      phone: {has it: self-service, left elsewhere: video, replaced: place}
      phone/contractor: {has it: self-service, else: sponsor}
      phone/locked: {replaced: sponsor, else: unlock}
      place: {head office: walk-up, branch: sponsor, remote: video}
      place/exposed: {head office: walk-up, branch: video, remote: security}

  vpn:
    opening: The VPN isn't working for me.
    questions:
      network:
        ask: What network are you on?
        home: My own broadband.
        mobile: I'm tethered to my phone.
        public: The hotel's Wi-Fi.
      stage:
        ask: How far does the connection get?
        never connects: It spins and then gives up.
        rejected: It turns me away after I enter my details.
        drops: It works for a few minutes, then cuts out.
      web:
        ask: Do ordinary websites load with the VPN off?
        normally: Yes, as quickly as ever.
        slowly: Eventually, but they crawl.
        not at all: No, nothing loads.
      worked:
        ask: When did it last work on this laptop?
        this week: The day before yesterday.
        long ago: Back in the spring, I think.
        never: This is the first time I've tried.
      others:
        ask: Are your colleagues having the same trouble?
        several: Half my team is complaining.
        none: No, they're all connected.
        unknown: I haven't heard from anyone.
    assessments:
      provider: Refer them to whoever runs their internet connection.
      fallback: Switch the client to its fallback protocol.
      certificate: Issue a new device certificate.
      reinstall: Push the current client from the software catalogue.
      gateway: Raise a gateway incident with the network team.
      access: Request membership of the remote-access group.
    steps:
      network: {public: stage/public, else: stage}
      stage: {never connects: web, rejected: worked/rejected, drops: web/drops}
      stage/public: {rejected: worked/rejected, else: web/public}
      web: {not at all: provider, else: worked}
      web/drops: {normally: others/drops, slowly: fallback, not at all: provider}
      web/public: {normally: fallback, slowly: others/drops, not at all: provider}
      worked: {this week: others, long ago: reinstall, never: access}
      worked/rejected: {this week: others/rejected, long ago: certificate, never: access}
      others: {several: gateway, none: certificate, unknown: fallback}
      others/drops: {several: gateway, none: reinstall, unknown: fallback}
      others/rejected: {several: gateway, none: access, unknown: certificate}

  printing:
    opening: I'm having trouble printing.
    questions:
      printer:
        ask: Which printer are you using?
        shared: The big one in the corridor.
        reception: The one behind the front desk.
        personal: The little one in my own office.
      symptom:
        ask: What happens when you print?
        nothing: Nothing comes out.
        poor quality: The pages are streaky.
        garbled: I get rows of strange symbols.
      panel:
        ask: What does the printer's display show?
        ready: It says it's ready.
        warning: There's an amber triangle.
        error code: A letter and four digits, in red.
      others:
        ask: Does it print properly from another computer?
        works: Yes, my neighbour's pages were fine.
        fails: No, theirs went the same way.
        untried: Nobody else is around to try.
      deadline:
        ask: When do you need the document?
        within the hour: For a meeting in twenty minutes.
        today: Before I leave this evening.
        later: Some time next week.
    assessments:
      driver: Reinstall the driver on their computer.
      queue: Clear the queue on the print server.
      supplies: Have facilities replace the consumables.
      engineer: Book a visit from the leasing company's engineer.
      reprographics: Send the job to the reprographics room.
      retire: Withdraw the device and move them to badge printing.
    steps:
      printer: {personal: symptom/personal, else: symptom}
      symptom: {nothing: panel, poor quality: panel/quality, garbled: others/garbled}
      symptom/personal: {garbled: driver, else: panel/personal}
      panel: {ready: others, warning: deadline/supplies, error code: deadline}
      panel/quality: {warning: supplies, else: deadline}
      panel/personal: {ready: others/personal, warning: deadline/supplies, error code: retire}
      others: {works: driver, fails: queue, untried: deadline/queue}
      others/garbled: {works: driver, fails: deadline/queue, untried: queue}
      others/personal: {fails: retire, else: driver}
      deadline: {within the hour: reprographics, else: engineer}
      deadline/supplies: {within the hour: reprographics, else: supplies}
      deadline/queue: {within the hour: reprographics, else: queue}

  suspicious-email:
    opening: I've had an email that looks suspicious.
    questions:
      sender:
        ask: Who does it claim to be from?
        stranger: Nobody I've ever heard of.
        supplier: A firm that we buy from.
        colleague: Someone in my own department.
      request:
        ask: What does it want you to do?
        sign in: Log in to confirm my details.
        open a file: Look at the attached document.
        pay: Send money to a new bank account.
      acted:
        ask: How far did you go with it?
        only read it: I read it and left it alone.
        replied: I wrote back to ask what it was about.
        complied: I'm afraid I did what it said.
      device:
        ask: Which device did you use?
        work laptop: My company laptop.
        work phone: The mobile that you issued me.
        personal: My own tablet.
      spread:
        ask: Did anyone else receive it?
        only them: It's addressed to me alone.
        their team: Everyone in my group has it.
        unknown: The recipients are hidden.
    assessments:
      report: Have them report the message and delete it.
      purge: Remove the message from every mailbox.
      reset: Reset their password and end all sessions.
      isolate: Isolate the device for forensic review.
      fraud: Alert the finance fraud line.
      owner: Phone the apparent sender on a number we already hold.
    steps:
      sender: {stranger: request, else: request/known}
      request: {sign in: acted/sign-in, open a file: acted/file, pay: acted/pay}
      request/known: {sign in: acted/sign-in, open a file: acted/known-file, pay: acted/known-pay}
      acted/sign-in: {only read it: spread, replied: spread/replied, complied: device/sign-in}
      acted/file: {complied: device, else: spread}
      acted/pay: {only read it: spread, else: fraud}
      acted/known-file: {complied: device, else: spread/known}
      acted/known-pay: {only read it: spread/known, else: fraud}
      device: {work laptop: isolate, work phone: isolate, personal: reset}
      device/sign-in: {work laptop: isolate, else: reset}
      spread: {their team: purge, else: report}
      spread/replied: {only them: report, their team: purge, unknown: reset}
      spread/known: {their team: purge, else: owner}

  laptop-power:
    opening: My laptop won't start.
    questions:
      event:
        ask: Did anything happen to it beforehand?
        nothing: Not that I know of.
        update: It installed something last night.
        accident: It slid off the table.
      signs:
        ask: What happens when you press the power button?
        no response: Not a flicker.
        dark screen: The fan runs, but I can't see anything.
        stuck on logo: The maker's name appears and stays there.
      charger:
        ask: What does the charging light do when you plug it in?
        steady: It stays lit.
        blinks: It flashes orange.
        off: It doesn't come on.
      age:
        ask: How old is the laptop?
        under a year: I got it a few months ago.
        one to three years: About two years.
        over three years: It must be five by now.
      files:
        ask: Is there work on it that is saved nowhere else?
        some: Yes, a month of drafts.
        none: No, everything is in the cloud.
        unsure: There may be; I can't remember.
    assessments:
      drain: Talk them through a hard reset.
      adapter: Courier a new power adapter.
      warranty: Open a warranty repair with the maker.
      replace: Order a replacement machine.
      recover: Bring it in so that the disk can be copied first.
      reimage: Reinstall the operating system from the network.
    steps:
      event: {accident: signs/accident, else: signs}
      signs: {no response: charger, dark screen: charger/dark, stuck on logo: files/logo}
      signs/accident: {no response: charger/accident, else: files}
      charger: {steady: drain, blinks: age, off: adapter}
      charger/dark: {steady: age/dark, blinks: drain, off: age}
      charger/accident: {off: adapter, else: files}
      files: {some: recover, else: age}
      files/logo: {some: recover, none: reimage, unsure: age/logo}
      age: {over three years: replace, else: warranty}
      age/dark: {under a year: warranty, else: drain}
      age/logo: {under a year: reimage, else: recover}

  shared-folder:
    opening: I can't get into a shared folder.
    questions:
      role:
        ask: What is your position here?
        employee: I'm on the permanent staff.
        intern: I'm here on a summer placement.
        contractor: I work through an agency.
      before:
        ask: Have you been able to open it before?
        recently: Yes, only last week.
        in an old job: Only before I changed departments.
        never: No, this is my first try.
      contents:
        ask: What is kept in it?
        team documents: Meeting notes and templates.
        customer data: Our clients' orders and addresses.
        personnel files: Salaries and appraisals.
      need:
        ask: What do you need to do there?
        read: Just look something up.
        edit: Keep a spreadsheet up to date.
        share outside: Send some of it to another company.
      error:
        ask: What message do you get?
        denied: That I don't have permission.
        not found: That the location doesn't exist.
        timed out: That the server took too long.
    assessments:
      grant: Add them to the folder's group now.
      owner: Forward the request to the folder's owner.
      privacy: Refer the request to the data protection officer.
      decline: Decline, and explain the rule.
      remap: Map the drive again on their computer.
      storage: Raise an incident with the storage team.
    steps:
      role: {contractor: before/contractor, else: before}
      before: {recently: error, else: contents}
      before/contractor: {recently: error/contractor, else: contents/contractor}
      error: {denied: contents, not found: remap, timed out: storage}
      error/contractor: {denied: owner, not found: remap, timed out: storage}
      contents: {team documents: need, customer data: need/customers, personnel files: need/personnel}
      contents/contractor: {team documents: need/contractor, customer data: privacy, personnel files: decline}
      need: {share outside: owner, else: grant}
      need/customers: {read: grant, edit: owner, share outside: privacy}
      need/personnel: {read: privacy, else: decline}
      need/contractor: {share outside: decline, else: owner}

  software:
    opening: I'd like some software installed.
    questions:
      computer:
        ask: Which computer is it for?
        own laptop: The one I use every day.
        virtual desktop: The remote one that I log in to.
        lab machine: The one that drives the test rig.
      listed:
        ask: Is it in the company catalogue?
        listed: Yes, I can see it there.
        older version: Only last year's release.
        not listed: I searched and found nothing.
      price:
        ask: What does it cost?
        free: Nothing at all.
        under 500: About ninety a year.
        500 or more: Roughly two thousand.
      data:
        ask: What will you use it on?
        public data: Figures that anyone can download.
        internal data: Our own plans and reports.
        customer data: Records about our clients.
      approval:
        ask: Has your manager agreed?
        in writing: Yes, I have the email.
        verbally: She said so in the corridor.
        not asked: I haven't brought it up.
    assessments:
      install: Deploy it to the computer today.
      purchase: Pass the request to purchasing.
      sign-off: Send their manager the sign-off form.
      review: Open a security review of the product.
      package: Have the desktop team package it.
      lab: Refer them to the laboratory's change board.
    steps:
      computer: {lab machine: listed/lab, else: listed}
      listed: {listed: price, older version: price/older, not listed: data}
      listed/lab: {listed: price/lab, older version: lab, not listed: data/lab}
      data: {public data: price/older, internal data: approval/new, customer data: review}
      data/lab: {public data: lab, else: review}
      price: {free: install, under 500: approval/small, 500 or more: approval}
      price/older: {free: package, under 500: approval/older, 500 or more: approval}
      price/lab: {free: install, else: approval/lab}
      approval: {in writing: purchase, else: sign-off}
      approval/small: {not asked: sign-off, else: install}
      approval/older: {not asked: sign-off, else: package}
      approval/new: {not asked: sign-off, else: review}
      approval/lab: {in writing: purchase, else: lab}

  office-wifi:
    opening: The office Wi-Fi is giving me trouble.
    questions:
      device:
        ask: What are you trying to connect?
        work laptop: My company computer.
        work phone: My company mobile.
        personal: A tablet that I brought from home.
      symptom:
        ask: What goes wrong?
        cannot join: It won't let me on.
        slow: Everything takes ages.
        drops: I keep getting cut off.
      where:
        ask: Where does it happen?
        one room: Only in the boardroom.
        one floor: Anywhere on the third floor.
        everywhere: All over the building.
      nearby:
        ask: Are people near you affected too?
        everyone: Yes, the whole row.
        a few: One or two of them.
        nobody: No, it's just me.
      when:
        ask: When does it happen?
        always: From morning to night.
        busy hours: Mostly when the place is full.
        since today: It only began an hour ago.
    assessments:
      profile: Push a fresh wireless profile to the device.
      guest: Give them a voucher for the guest network.
      restart: Restart the nearest access point.
      survey: Schedule a coverage survey.
      incident: Declare a site-wide network incident.
      adapter: Book the device in for a hardware check.
    steps:
      device: {personal: symptom/personal, else: symptom}
      symptom: {cannot join: nearby/join, else: where}
      symptom/personal: {cannot join: guest, else: nearby/personal}
      where: {everywhere: nearby, else: nearby/local}
      nearby: {everyone: incident, a few: when/wide, nobody: adapter}
      nearby/join: {everyone: where/join, a few: profile, nobody: when/alone}
      nearby/local: {nobody: when/alone, else: when}
      nearby/personal: {everyone: where/join, else: guest}
      where/join: {one room: restart, else: incident}
      when: {since today: restart, else: survey}
      when/wide: {always: profile, busy hours: survey, since today: incident}
      when/alone: {always: adapter, else: profile}

  video-calls:
    opening: My video calls keep going wrong.
    questions:
      setting:
        ask: Where do you join from?
        desk: My usual spot in the office.
        home: My spare bedroom.
        meeting room: The conference suite, on its big screen.
      fault:
        ask: What is the problem?
        sound: People can't hear me.
        picture: People can't see me.
        freezing: Everything stutters and stalls.
      apps:
        ask: Does it happen in other calling apps?
        every app: Yes, in all that I've tried.
        one app: No, only in our usual one.
        untried: I don't use any others.
      kit:
        ask: What equipment do you use?
        built in: Only what's in the computer.
        wired: A set that plugs in.
        wireless: A Bluetooth set.
      next:
        ask: When is your next important call?
        within the hour: In about fifteen minutes.
        today: Late this afternoon.
        another day: Not until Thursday.
    assessments:
      permissions: Reset the app's device permissions.
      firmware: Update the drivers and firmware remotely.
      swap: Swap the equipment for a spare.
      cable: Have them connect by network cable.
      technician: Send an audio-visual technician.
      dial-in: Give them the telephone dial-in for now.
    steps:
      setting: {meeting room: fault/room, else: fault}
      fault: {freezing: apps/freezing, else: apps}
      fault/room: {freezing: next/freezing, else: next/room}
      apps: {every app: kit, one app: permissions, untried: kit/untried}
      apps/freezing: {one app: firmware, else: next/freezing}
      kit: {built in: firmware, wired: swap, wireless: next}
      kit/untried: {built in: permissions, wired: next, wireless: firmware}
      next: {within the hour: dial-in, today: swap, another day: firmware}
      next/freezing: {within the hour: dial-in, else: cable}
      next/room: {another day: firmware, else: technician}

  lost-device:
    opening: I can't find one of my work devices.
    questions:
      device:
        ask: What is missing?
        laptop: My computer.
        phone: My mobile.
        memory stick: A USB drive.
      how:
        ask: How did it go missing?
        mislaid at work: I put it down somewhere in the office.
        left in public: I think it's still on the train.
        stolen: Someone took it from my car.
      data:
        ask: What was stored on it?
        nothing sensitive: Only some published brochures.
        internal data: Next year's budget.
        customer data: A list of our clients' details.
      locked:
        ask: Was it locked?
        locked: Yes, it needs my code.
        unlocked: No, anyone could open it.
        unsure: I honestly can't remember.
      since:
        ask: When did you last have it?
        today: A couple of hours ago.
        this week: Three days back.
        longer: Before my holiday last month.
    assessments:
      search: Log it with lost property and check again tomorrow.
      replace: Write it off and issue another.
      revoke: Revoke its access and erase it if it comes online.
      police: Have them get a crime reference number.
      breach: Start the data breach procedure.
      manager: Refer it to their manager for a risk assessment.
    steps:
      device: {memory stick: how/stick, else: how}
      how: {mislaid at work: since, left in public: data, stolen: data/stolen}
      how/stick: {mislaid at work: since/stick, else: data/stick}
      since: {today: search, this week: locked/office, longer: data}
      since/stick: {longer: data/stick, else: search}
      data: {nothing sensitive: locked/harmless, internal data: locked/internal, customer data: locked}
      data/stolen: {nothing sensitive: police, internal data: locked/stolen, customer data: locked}
      data/stick: {nothing sensitive: replace, internal data: manager, customer data: breach}
      locked: {locked: revoke, else: breach}
      locked/office: {locked: search, else: revoke}
      locked/harmless: {unlocked: revoke, else: replace}
      locked/internal: {locked: replace, else: manager}
      locked/stolen: {unlocked: manager, else: police}

  deleted-file:
    opening: A file that I need has gone.
    questions:
      how:
        ask: What happened to it?
        deleted: I removed it by mistake.
        overwritten: I saved something else on top of it.
        vanished: No idea; it just isn't there.
      where:
        ask: Where was it kept?
        cloud drive: In my online storage.
        file server: On the department's network share.
        local disk: On my desktop.
      when:
        ask: When did you last see it intact?
        this week: On Monday.
        this quarter: About six weeks ago.
        longer: Some time last year.
      extent:
        ask: Is anything else affected?
        nothing else: No, only that one.
        its folder: The things next to it have gone too.
        names scrambled: Lots of files have odd new endings.
      value:
        ask: Why is it needed?
        legal duty: The auditors have asked for it.
        current work: It's for a project that I'm on.
        reference: I'd just like to have it around.
    assessments:
      history: Show them how to bring it back themselves.
      snapshot: Restore it from the nightly snapshot.
      archive: Order a retrieval from the off-site archive.
      specialist: Send the disk to a recovery specialist.
      gone: Explain that it will not be recovered.
      ransomware: Disconnect the computer and page the security team.
    steps:
      how: {vanished: extent, else: where}
      extent: {names scrambled: ransomware, else: where}
      where: {cloud drive: when, file server: when/server, local disk: value/local}
      when: {this week: history, this quarter: snapshot, longer: value}
      when/server: {this week: snapshot, this quarter: value/server, longer: value}
      value: {legal duty: archive, else: gone}
      value/server: {legal duty: archive, else: snapshot}
      value/local: {legal duty: specialist, current work: when/local, reference: gone}
      when/local: {this week: history, else: specialist}

  new-starter:
    opening: Someone is joining my team and needs setting up.
    questions:
      contract:
        ask: On what terms are they joining?
        permanent: As a full member of staff.
        fixed term: For a year, to cover some leave.
        agency: Through a temping firm.
      record:
        ask: Are they in the personnel system yet?
        complete: Yes, with a staff number.
        pending: They're in, but awaiting checks.
        absent: I can't find them there.
      start:
        ask: When do they start?
        already here: They arrived this morning.
        this week: On Friday.
        later: At the beginning of next month.
      work:
        ask: What sort of work will they do?
        office: Email and spreadsheets, mostly.
        engineering: Writing and building software.
        finance: Approving payments.
      base:
        ask: Where will they be based?
        on site: In the building with us.
        at home: Remotely, in this country.
        abroad: In another country.
    assessments:
      standard: Queue the standard account and laptop.
      loan: Lend a laptop with a day account.
      workstation: Order a high-specification machine.
      virtual: Set up a virtual desktop.
      personnel: Refer them to the personnel team.
      controls: Send the access request to internal controls.
    steps:
      contract: {agency: record/agency, else: record}
      record: {complete: start, pending: start/pending, absent: personnel}
      record/agency: {absent: personnel, else: work/agency}
      start: {already here: base/urgent, else: work}
      start/pending: {already here: base/pending, this week: work/agency, later: personnel}
      work: {office: base, engineering: base/engineering, finance: controls}
      work/agency: {office: base/urgent, engineering: virtual, finance: controls}
      base: {abroad: virtual, else: standard}
      base/engineering: {abroad: virtual, else: workstation}
      base/urgent: {on site: loan, at home: standard, abroad: virtual}
      base/pending: {on site: loan, else: personnel}

  second-screen:
    opening: My second screen stays black.
    questions:
      lamp:
        ask: What is the small lamp on the screen doing?
        unlit: Nothing at all.
        blinking: It blinks slowly.
        steady: It glows without a break.
      link:
        ask: How is the screen connected?
        dock: Through the box on my desk.
        direct: Straight into the computer.
        adapter: With a little white converter.
      before:
        ask: When did it last show a picture?
        yesterday: Just before I left last night.
        months: Back in the spring, I think.
        never: It came out of its carton today.
      other:
        ask: What happens with a colleague's computer?
        works: Theirs comes up at once.
        fails: Still nothing.
        untried: There is nobody here to borrow from.
    assessments:
      lead: Post them a new video lead.
      driver: Push the display driver to their machine.
      swap: Exchange the screen from stock.
      visit: Book a technician to look at the desk.
      supplier: Raise a warranty claim with the supplier.
    steps:
      lamp: {unlit: link/unlit, else: link}
      link: {dock: before, direct: before/direct, adapter: before}
      link/unlit: {dock: before/unlit, else: before/direct}
      before: {yesterday: other, months: driver, never: lead}
      before/direct: {yesterday: swap, months: other/old, never: supplier}
      before/unlit: {yesterday: visit, months: swap, never: supplier}
      other: {works: driver, fails: lead, untried: visit}
      other/old: {works: lead, fails: swap, untried: visit}

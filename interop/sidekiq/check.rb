# frozen_string_literal: true

# Runs Sidekiq jobs on Holdfast. See ../README.md.

ENV['REDIS_URL'] = "redis://#{ARGV.fetch(0)}"

require 'sidekiq/api'
require_relative 'jobs'

PATIENCE_SECONDS = 40
JOBS = 200
DELAY_SECONDS = 1

def expect(what, got, want)
  abort "#{what}: got #{got.inspect}, want #{want.inspect}" unless got == want
end

def wait_for(what)
  deadline = Time.now + PATIENCE_SECONDS
  until (found = yield)
    abort "gave up waiting for #{what}" if Time.now > deadline
    sleep 0.02
  end
  found
end

def outcome(id)
  wait_for("job #{id}") { Sidekiq.redis { |redis| redis.hget(RESULTS, id) } }
end

def check_batch
  numbers = (0...JOBS).to_a
  ids = Square.perform_bulk(numbers.zip)
  expect('results', ids.map { |id| outcome(id).to_i }, numbers.map { |number| number * number })
end

def check_delay
  start = Time.now.to_f
  expect('the delay', outcome(Clock.perform_in(DELAY_SECONDS)).to_f >= start + DELAY_SECONDS, true)
end

def check_retries
  recovering = Flaky.perform_async(1)
  doomed = Flaky.perform_async(2)
  # Sidekiq adds up to ten seconds to a retry's delay, so they are brought forward.
  wait_for('a job to run out of retries') do
    Sidekiq::RetrySet.new.each { |job| job.reschedule(Time.now) if job.at > Time.now + 1 }
    Sidekiq::DeadSet.new.find_job(doomed) && Sidekiq::RetrySet.new.none?
  end
  expect('attempts', outcome(recovering), '2')
end

def check_revival
  dead = Sidekiq::DeadSet.new.to_a
  expect('dead jobs', dead.map { |job| job['error_message'] }, ['not yet'])
  dead.first.retry
  expect('the third attempt', outcome(dead.first.jid), '3')
end

def check_totals
  stats = Sidekiq::Stats.new
  expect('attempts and failures', [stats.processed, stats.failed], [JOBS + 6, 3])
  expect('what is left', [stats.enqueued, stats.retry_size, stats.processes_size], [0, 0, 0])
end

worker = spawn('sidekiq', '--require', File.join(__dir__, 'jobs.rb'), out: :err)
begin
  check_batch
  check_delay
  check_retries
  check_revival
  wait_for('a heartbeat') { Sidekiq::ProcessSet.new.size == 1 }
ensure
  Process.kill('TERM', worker)
  Process.wait(worker)
end
check_totals

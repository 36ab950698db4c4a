# frozen_string_literal: true

require 'sidekiq'

# Jobs leave their results in one hash, since Sidekiq keeps none.
RESULTS = 'results'

Sidekiq.options[:poll_interval_average] = 0.1

# Stores the square of a number.
class Square
  include Sidekiq::Worker

  def perform(number)
    Sidekiq.redis { |redis| redis.hset(RESULTS, jid, number * number) }
  end
end

# Stores the time at which it ran.
class Clock
  include Sidekiq::Worker

  def perform
    Sidekiq.redis { |redis| redis.hset(RESULTS, jid, Time.now.to_f) }
  end
end

# Fails so many times, and then stores the number of the attempt.
class Flaky
  include Sidekiq::Worker
  sidekiq_options retry: 1
  sidekiq_retry_in { 1 }

  def perform(failures)
    attempt = Sidekiq.redis { |redis| redis.incr("attempts:#{jid}") }
    raise 'not yet' if attempt <= failures

    Sidekiq.redis { |redis| redis.hset(RESULTS, jid, attempt) }
  end
end
